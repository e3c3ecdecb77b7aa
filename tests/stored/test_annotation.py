import hashlib
import json
import shutil
from pathlib import Path

import pandas
import pytest


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def finish_annotating(cli, *command, output="annotated/corpus.jsonl"):
    output = Path(output)
    manifest = json.loads((output.parent / ".textkiln" / output.name / "manifest.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        # Under another version of spaCy the run would start again, and read no stored shard.
        patch.setattr("textkiln.annotation.runner.model_identity", lambda _: manifest["versions"])
        result = cli(*command)
    assert (result.status, "annotated already" in result.err) == (0, True)
    return output


def test_an_annotation_run(cli, release):
    output = finish_annotating(cli, *release["annotated"]["command"].split())
    assert digest(output) == release["annotated"]["sha256"]


def test_v3_annotation_run_with_kept_columns(cli, v3):
    command = v3["tagged"]["command"].split()
    output = finish_annotating(cli, *command, output="tagged/lines.parquet")
    assert pandas.read_parquet(output)[["id", "text"]].values.tolist() == [
        [str(number), word] for number in range(20) for word in ("Line", str(number))
    ]


def test_v1_annotation_run(cli, v1, blank_spacy):
    shutil.copytree(blank_spacy, "blank")
    output = finish_annotating(
        cli, "annotate", "corpus.txt", "--model", "blank", "--out", "annotated"
    )
    assert output.read_text() == v1["annotated"]
