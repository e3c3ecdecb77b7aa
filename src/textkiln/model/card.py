"""A text model's card. It names the classes, and quotes no text of the training data."""

import re
from collections.abc import Iterator
from pathlib import Path

from textkiln._support.cards import bullets, card, literal
from textkiln._support.phrases import count
from textkiln.data.tables.names import listed
from textkiln.encoders.static import StaticEncoder
from textkiln.heads.terms.kernel import Landmarks
from textkiln.model.model import Model
from textkiln.tasks.links import OpenSoftmax

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_LOADING = """\
Install textkiln, and give it this folder's path in place of `MODEL`.

```sh
textkiln predict MODEL texts.csv
```

```python
from textkiln import TextClassifier

TextClassifier.load("MODEL").predict(["A text to classify"])
```"""


def model_card(model: Model) -> str:
    names = model.recipe.model or ()
    on_hub = [name for name in names if _HUB_NAME.fullmatch(name) and not Path(name).exists()]
    # A folder's whole path would tell strangers about the machine that it was on.
    encoders = " and ".join(literal(n if n in on_hub else Path(n).name) for n in names)
    metadata = {
        "library_name": "textkiln",
        "pipeline_tag": "text-classification",
        "base_model": on_hub,
        "language": model.provenance.get("language"),
        "tags": ["textkiln", "text-classification"],
    }
    sections = {
        "A textkiln text classifier": " ".join(_making(model, encoders)),
        "Classes": bullets(map(literal, model.labels)),
        "Estimated accuracy": _estimate(model),
        "Limits": bullets(_limits(model)),
        "How to load it": _LOADING,
    }
    return card(metadata, sections)


def _making(model: Model, encoders: str) -> Iterator[str]:
    facts, labels = model.provenance, count(len(model.labels), "label")
    yield f"It gives a text {'any number' if model.task.several else 'one'} of {labels}."
    if distilled := facts.get("distillation"):
        texts = count(distilled["texts"], "text")
        yield f"It is a small student, taught on {texts} by a model with the encoder {encoders}."
    else:
        tuned = facts.get("epochs") or facts.get("federation", {}).get("rounds")
        yield f"Its encoder is {encoders}, {'fine-tuned' if tuned else 'left frozen'}."
    if model.encoder.reads_pairs:
        names = " and ".join(map(literal, listed(model.columns.text_column)))
        yield f"It reads two texts a row{f': {names}' * bool(names)}."
    if rows := facts.get("rows"):
        yield f"It learnt from {count(rows, 'labelled row')}."
    elif rows == 0:
        yield "It was made from the classes' names, with no labelled rows."
    if sites := facts.get("sites"):
        yield f"It was trained federatedly, over {count(sites, 'site')}."
    if model.escalation:
        yield "Its teacher is in this folder too, and answers where the student is least sure."
    if exported := facts.get("export"):
        yield f"This folder is an export, in {exported}."


def _estimate(model: Model) -> str:
    if estimate := model.provenance.get("estimate"):
        low, high = estimate["interval"]
        scores = {"accuracy": "accuracy", "micro_f1": "micro-F1", "macro_f1": "macro-F1"}
        found = (f"{name} {estimate[key]:.1%}" for key, name in scores.items() if key in estimate)
        return (
            f"On {count(estimate['rows'], 'held-out training row')}: {', '.join(found)}. "
            f"The accuracy on new texts like those is likely from {low:.1%} to {high:.1%}."
        )
    advice = "There is no estimate. Score it on labelled rows with `textkiln evaluate`."
    if distilled := model.provenance.get("distillation"):
        texts = count(distilled["held_out"], "held-out text")
        share = f"{distilled['agreement']:.1%}"
        return f"The student agrees with its teacher on {share} of {texts}. {advice}"
    return advice


def _limits(model: Model) -> Iterator[str]:
    tokens = model.encoder.tokens.max_length * model.recipe.windows
    is_student = isinstance(model.encoder, StaticEncoder)
    reach = model.encoder.reach
    amount = f"{reach.characters:,} characters" if is_student else f"{tokens:,} tokens"
    where = "spread from its start to its end" if reach.spread else "from its start"
    yield f"It reads about {amount} of a longer text, {where}."
    yield "It knows only the classes above, and is less accurate on texts unlike those that it saw."
    if isinstance(model.head.link, OpenSoftmax):
        yield "It doubts texts that fit no class, but misses some of those on a nearby subject."
    if threshold := model.own_threshold:
        yield f"It gives no label below a confidence of {threshold:.3g}."
    if any(term.features.kind == Landmarks.kind for term in model.head.terms):
        yield (
            "An earlier release made it, and it holds its training rows' embeddings and words. "
            "Train it again before sharing it."
        )
    elif model.spelling.word_counts:
        yield "`words.json` lists words of the training data, to repair spelling."
    if model.provenance.get("rows") and "privacy" not in model.provenance:
        yield "Like any trained model, it tends to be surer of texts that it has learnt from."
    if promise := model.provenance.get("privacy"):
        bound = f"epsilon {promise['epsilon']:g} and delta {promise['delta']:g}"
        yield (
            f"The weights are differentially private at {bound}. "
            "That does not cover the scores in `history.jsonl` and `federation.json`."
        )
