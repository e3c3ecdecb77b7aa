import shutil
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import torch
from huggingface_hub import ModelCard
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import tiny

from textkiln import TextClassifier
from textkiln._support.cards import bullets, literal
from textkiln.federated import image_model
from textkiln.federated.settings import Rounds
from textkiln.federated.tasks.modules.folder import save_module
from textkiln.model.card import model_card
from textkiln.model.folder import load_model


def python_in(card):
    return card.split("```python\n")[1].split("```")[0]


def test_the_card_says_what_the_model_is_and_quotes_no_text(model, encoder):
    card, loaded = ModelCard.load(model / "README.md"), TextClassifier.load(model)
    assert (card.data.pipeline_tag, card.data.library_name) == ("text-classification", "textkiln")
    assert all(f"- `{label}`" in card.text for label in loaded.classes_)
    assert f"accuracy {loaded.estimate_['accuracy']:.1%}" in card.text
    assert "words.json" in card.text
    shown = unescape(card.content)
    assert not [text for text in tiny.tickets()[0] if text[:25] in shown]
    assert encoder not in shown
    exec(python_in(card.text).replace("MODEL", str(model)), {})


def test_an_encoder_from_the_hub_is_the_base_model(model):
    loaded = load_model(model)
    named = replace(loaded, recipe=replace(loaded.recipe, model=("intfloat/e5-small-v2",)))
    assert ModelCard(model_card(named)).data.base_model == ["intfloat/e5-small-v2"]


def test_the_card_may_be_deleted_and_comes_back_with_the_next_save(model, tmp_path):
    (shutil.copytree(model, copy := tmp_path / "copy") / "README.md").unlink()
    TextClassifier.load(copy).save(copy)
    assert (copy / "README.md").read_text() == (model / "README.md").read_text()


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data if self.lasttag == "code" else ""


@given(st.text("ab _*`<>[]()!#|&;\\\n-~é", min_size=1))
@example("<script>alert(1)</script>")
@example("![x](http://example.invalid/x.png)\n\n# Title")
def test_a_label_stays_text(label):
    page = Page(bullets([literal(label)]))
    assert page.tags == ["ul", "li", "code"]
    assert page.text.rstrip("\n") == label.replace("\n", "\\n")


def test_an_image_models_card_loads_it(tmp_path):
    sizes = {"name": "2nn", "shape": (1, 4, 4), "classes": 3}
    model = image_model(**sizes, seed=5)
    save_module(model, tmp_path / "model", {"architecture": sizes}, Rounds(), {})
    card = ModelCard.load(tmp_path / "model" / "README.md")
    exec(python_in(card.text).replace("MODEL", str(tmp_path / "model")), found := {})
    assert torch.equal(found["model"][1].weight, model[1].weight)
