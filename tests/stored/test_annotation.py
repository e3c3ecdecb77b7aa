import hashlib
import json
import shutil
from pathlib import Path

import pandas
import pytest
from support.annotation import keep_workers_here


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def finish_annotating(cli, *command, output="annotated/corpus.jsonl"):
    output = Path(output)
    manifest = json.loads((output.parent / ".textkiln" / output.name / "manifest.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        # Under another version of spaCy the run would start again, and read no stored shard.
        patch.setattr("textkiln.annotation.plan.model_identity", lambda _: manifest["versions"])
        keep_workers_here(patch)
        result = cli(*command)
    assert (result.status, "annotated already" in result.err) == (0, True)
    assert ("today's rules" in result.err) == (manifest["format_version"] == 1)
    return output


def test_an_annotation_run(cli, release):
    output = finish_annotating(cli, *release["annotated"]["command"].split())
    assert digest(output) == release["annotated"]["sha256"]


def test_an_output_that_the_first_release_finished_stays_as_it_is(cli, first):
    command, state = first["annotated"]["command"].split(), Path("annotated/.textkiln/corpus.jsonl")
    [shard] = state.glob("*.shard")
    tally, _, body = shard.read_bytes().partition(b"\n")
    # As that release ended a run. Annotating again would give more than this one shard.
    Path("annotated/corpus.jsonl").write_bytes(body)
    done = state / f"{shard.name.partition('-')[0]}.done"
    done.write_text(json.dumps(json.loads(tally) | {"bytes": len(body)}))
    shard.unlink()
    for _ in range(2):
        assert finish_annotating(cli, *command).read_bytes() == body


def test_a_run_of_a_later_version_is_refused(cli, first):
    manifest = Path("annotated/.textkiln/corpus.jsonl/manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "Upgrade textkiln" in cli(*first["annotated"]["command"].split()).err
    assert list(manifest.parent.glob("*.shard"))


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
