"""CoNLL-U in."""

import gzip
import json
import re

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.annotation import format_faults
from udtools.udeval import evaluate, load_conllu_file

from textkiln import annotate_files
from textkiln.annotation.cutting import parts
from textkiln.annotation.records import Token

SAMPLE = """\
# newdoc id = d
# sent_id = d-1
# text = Im  Haus can't New York.
1-2	Im	_	_	_	_	_	_	_	_
1	In	in	ADP	_	_	3	case	3:case	_
2	dem	der	DET	_	_	3	det	3:det	_
3	Haus	_	GOLD	_	_	0	root	0:root	Gloss=house
3.1	ist	sein	AUX	_	_	_	_	3:cop	_
4-5	can't	_	_	_	_	_	_	_	_
4	ca	can	AUX	_	_	3	aux	3:aux	_
5	n't	not	PART	_	_	3	advmod	3:advmod	_
6	New York	New York	PROPN	_	_	3	obj	3:obj	SpaceAfter=No
7	.	.	PUNCT	_	_	3	punct	3:punct	_

1	#	_	_	_	_	_	_	_	SpaceAfter=No
2	1	_	_	_	_	_	_	_	_

"""


@pytest.fixture(params=["stanza_model", "spacy_model"])
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def run(tmp_path):
    def run(content, model, name="a.conllu", format="conllu", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options |= {"model": model, "format": format, "workers": 1}
        [file] = annotate_files(tmp_path / name, tmp_path / "out", **options).files
        assert not file.failed, file.failures
        return file.output

    return run


def columns(text, *places):
    rows = (line.split("\t") for line in text.split("\n"))
    return [[row[at] for at in places] if row[1:] else row for row in rows]


@pytest.mark.slow
def test_the_english_web_treebank_comes_back_with_its_own_tokens(
    engine, spacy_model, run, public_data, tmp_path
):
    whole = (public_data / "ud-ewt" / "en_ewt-ud-test.conllu").read_text("utf-8")
    documents = re.split("(?=^# newdoc)", whole, flags=re.M)
    # A quarter of them, and the few that have empty nodes.
    chosen = (d for n, d in enumerate(documents) if n % 4 == 1 or re.search(r"\n\d+\.\d+\t", d))
    (gold := tmp_path / "gold.conllu").write_text("".join(chosen), "utf-8")
    output = run(gold.read_bytes(), engine, dependencies=True)
    assert columns(output.read_text("utf-8"), 0, 1, 9) == columns(gold.read_text("utf-8"), 0, 1, 9)
    # spaCy's English relations are not those of Universal Dependencies.
    unknown = {"unknown-udeprel", "unknown-eudeprel"} if engine == spacy_model else set()
    assert format_faults(output) == unknown
    scores = evaluate(load_conllu_file(str(gold)), load_conllu_file(str(output)))
    assert scores["Words"].f1 == scores["Sentences"].f1 == 1
    assert 0.7 < scores["UPOS"].f1 < 0.97
    assert 0.2 < scores["UAS"].f1 < 0.9


def test_given_values_are_replaced_unless_they_are_kept(engine, run):
    replaced = run(SAMPLE, engine).read_text()
    assert "GOLD" not in replaced
    assert [row for row in columns(replaced, 6, 8) if row[1:] and row != ["_", "_"]] == [
        ["_", "3:cop"]
    ]
    first, second = run(SAMPLE, engine, keep="all", dependencies=True).read_text().split("\n\n", 1)
    assert columns(first, 0, 1, 3, 6, 7, 8, 9) == columns(
        SAMPLE.split("\n\n")[0], 0, 1, 3, 6, 7, 8, 9
    )
    assert "\tHaus\t_" not in first
    assert second.startswith("# sent_id = a-15-1\n# text = #1\n")
    assert "\t0\troot" in second


def test_other_formats_and_files_as_editors_save_them(run, blank_spacy):
    expected = run(SAMPLE, blank_spacy, format="jsonl").read_text()
    record = json.loads(expected.splitlines()[0])
    spans = [record["text"][w["start"] : w["end"]] for w in record["sentences"][0]["words"]]
    assert spans == ["Im", "Im", "Haus", "ca", "n't", "New York", "."]
    assert record["comments"][0] == "# newdoc id = d"
    saved = gzip.compress(SAMPLE.strip().replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(saved, blank_spacy, "b.txt.gz", "jsonl").read_text() == expected
    assert run(SAMPLE.replace("\n", "\r"), blank_spacy, "c.txt", "jsonl").read_text() == expected
    table = pandas.read_parquet(run(SAMPLE, blank_spacy, format="parquet"))
    assert table.sent_id.tolist() == ["d-1"] * 7 + ["a-15-1"] * 2
    assert table.token.fillna("").tolist()[:5] == ["Im", "Im", "", "can't", "can't"]


def test_a_long_given_sentence_stays_one_tree(run, stanza_model):
    words = "the cat and the dog with a".split() * 70
    content = "".join(f"{n}\t{word}" + "\t_" * 8 + "\n" for n, word in enumerate(words, 1))
    output = run(content, stanza_model, dependencies=True, parse=True)
    written = output.read_text()
    assert (written.count("\t0\troot"), written.count("(ROOT"), "# split" in written) == (
        1,
        1,
        True,
    )
    assert written.count(" cat)") == 70
    assert len(load_conllu_file(str(output)).words) == len(words)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLE.replace("\n\n1", "\n1"), "line 14 has the id '1' where 8 is due"),
        (SAMPLE.replace("\t", " "), "line 4 is not CoNLL-U"),
        (SAMPLE.replace("4-5", "4-9"), "lacks words"),
        (SAMPLE + "# text = lost\n", "line 18 begins a sentence that has no words"),
    ],
)
def test_damage_is_named_with_its_line(content, message, run, blank_spacy):
    with pytest.raises(ValueError, match=message):
        run(content, blank_spacy)


@given(st.lists(st.sampled_from("a,"), min_size=1, max_size=60), st.integers(1, 12))
def test_parts_keep_every_token_within_the_cap(texts, most):
    tokens = [Token(text, place, []) for place, text in enumerate(texts)]
    found = parts(tokens, most)
    assert [token for part in found for token in part] == tokens
    assert all(0 < len(part) <= most for part in found)


@pytest.mark.parametrize("name", ["a.cupt", "a.txt", "caf\udce9.conllup"])
def test_conllu_plus_under_any_name(name, run, stanza_model, cli, tmp_path):
    rows = "# global.columns = FORM UPOS PARSEME:MWE\n# text = Give up\nGive\tX\t1:VPC\nup\t_\t1\n"
    output = run(rows, stanza_model, name, keep=["upos"])
    found = [row for row in columns(output.read_text("utf-8"), 0, 1, 3, 9) if row[1:]]
    assert found[0] == ["1", "Give", "X", "PARSEME:MWE=1:VPC"]
    assert found[1][:2] == ["2", "up"]
    for format in ("jsonl", "parquet"):
        flags = ("--model", stanza_model, "--format", format, "--workers", 1)
        assert cli("annotate", tmp_path / name, "--out", tmp_path / format, *flags).status == 0
