"""An encoder that is named gives its makers' vectors or an error, whatever the network does."""

import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from support import tiny
from support.hub import NAME, standing_in
from support.processes import ENVIRONMENT, finish, start
from torch import nn

from textkiln import TextkilnError
from textkiln.encoders import defaults
from textkiln.encoders.pooling import Dense, Pooling
from textkiln.encoders.sentence_transformers import Usage, write_usage

TEXTS = tiny.tickets()[0][:5]
OPTIONAL = [
    "modules.json",
    "1_Pooling/config.json",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
]


def vectors(source):
    return tiny.load(source, 64).embed(TEXTS)


@pytest.fixture
def hub(encoder, tmp_path, monkeypatch):
    folder = shutil.copytree(encoder, tmp_path / "published")
    pooling = Pooling(["cls"], [Dense(nn.Linear(32, 8), nn.Tanh())])
    write_usage(folder, Usage(pooling, "my order: "), 32, 64)
    with standing_in(folder, tmp_path / "cache", monkeypatch) as server:
        yield server


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("plain", [False, True])
def test_a_cached_encoder_needs_no_request(plain, is_mirror, hub):
    hub.is_mirror = is_mirror
    if plain:
        (hub.folder / "modules.json").unlink()
    np.testing.assert_array_equal(vectors(NAME), vectors(hub.folder))
    hub.requests.clear()
    np.testing.assert_array_equal(vectors(NAME), vectors(hub.folder))
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "status"),
    [*((name, 503) for name in OPTIONAL), *(("modules.json", s) for s in (403, 404, 429))],
)
def test_a_failed_request_is_an_error_and_is_not_remembered(name, status, hub):
    hub.failing = {name: status}
    with pytest.raises(TextkilnError, match=f"its {name} is not in the cache.*{status}"):
        vectors(NAME)
    hub.failing = {}
    np.testing.assert_array_equal(vectors(NAME), vectors(hub.folder))


@pytest.mark.parametrize("cached", [[], ["config.json", "model.safetensors", "tokenizer.json"]])
def test_what_is_not_cached_fails_at_once_offline(cached, hub):
    for name in cached:
        hf_hub_download(NAME, name)
    hub.shutdown()
    hub.server_close()
    with pytest.raises(TextkilnError, match=r"not in the cache.*needs the network once"):
        vectors(NAME)
    assert not hub.waits


def test_weights_in_shards_and_a_plain_vocabulary_are_fetched(hub):
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (hub.folder / name).unlink()
    tiny.model(auto="AutoModel").save_pretrained(hub.folder, max_shard_size="60KB")
    tiny.tokenizer().backend_tokenizer.model.save(str(hub.folder))
    assert (hub.folder / "model.safetensors.index.json").exists()
    np.testing.assert_array_equal(vectors(NAME), vectors(hub.folder))


def test_the_default_encoders_are_pinned(hub):
    for name in defaults.PINS:
        hub.requests.clear()
        vectors(name)
        assert hub.requests
        assert all(f"/resolve/{defaults.PINS[name][0]}/" in request for request in hub.requests)
    used = {defaults.ENTAILMENT_ENCODER, defaults.BASE_ENTAILMENT_ENCODER}
    for language in ("en", "de"):
        used |= {*defaults.default_candidates(language), *defaults.base_candidates(language)}
    assert used == defaults.PINS.keys()


def test_a_cached_revision_stays_until_it_is_downloaded_again(hub):
    before, hub.main = vectors(NAME), "b" * 40
    (hub.folder / "modules.json").unlink()
    np.testing.assert_array_equal(vectors(NAME), before)
    hf_hub_download(NAME, "config.json")
    np.testing.assert_array_equal(vectors(NAME), vectors(hub.folder))


def test_a_broken_link_in_a_folder_is_not_an_absent_file(hub):
    (hub.folder / "modules.json").unlink()
    (hub.folder / "modules.json").symlink_to("../../blobs/gone")
    with pytest.raises(TextkilnError, match=r"modules\.json"):
        vectors(hub.folder)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["textkiln", "huggingface_hub.constants"])
def test_no_telemetry_is_sent_whichever_is_imported_first(first, hub, tmp_path):
    code = f"import {first}; from textkiln.encoders.hub import locate; locate({NAME!r}, None)"
    unset = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("HF_")}
    finish(start("-c", code, env=unset | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}))
    assert hub.requests
    assert all("/resolve/" in request and "torch/" not in request for request in hub.requests)
