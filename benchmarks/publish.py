"""Write the stored results into the README and the docs.

A page asks for a table with `<!-- table: suite.scores -->` and `<!-- end -->`, each on a line.
"""

import json
import re

from harness import HERE, markdown, write_text

from textkiln.report.charts import line_chart

ROOT = HERE.parent
PLACE = re.compile(r"<!-- table: (\S+) -->\n.*?<!-- end -->", re.DOTALL)
FEATURES = {"avx512_bf16": "AVX-512 with bf16", "avx512f": "AVX-512", "avx2": "AVX2"}


def result(name):
    return json.loads((HERE / "results" / f"{name}.json").read_text("utf-8"))


def origin(name, record):
    script, table = name.split(".")
    machine = record["hardware"]
    processor = re.sub(r"\((R|TM)\)| Processor| CPU", "", machine["processor"])
    features = [title for flag, title in FEATURES.items() if flag in machine["features"]][:1]
    described = machine.get("gpu") or ", ".join([processor, *features])
    command = f"{script}.py --tables {table}" + " --gpu" * ("gpu" in machine)
    return f"<sub>`{command}` at {record['commit']}; {described}</sub>"


def filled(page):
    def table(place):
        record = result(place[1])
        unbroken = markdown(record["header"], record["rows"]).replace(" ± ", "\xa0±\xa0")
        parts = [f"<!-- table: {place[1]} -->", unbroken]
        parts += [] if page.name == "README.md" else [origin(place[1], record)]
        return "\n\n".join([*parts, "<!-- end -->"])

    return PLACE.sub(table, page.read_text("utf-8"))


def choosing_chart(record):
    marks = [int(mark.replace(",", "")) for mark in record["header"][2:]]
    lines = {
        way: [(at, float(score) / 100) for at, score in zip(marks, scores, strict=True) if score]
        for name, way, *scores in record["rows"]
        if name == "Banking77"
    }
    return line_chart(lines, "Labels", "Accuracy", {}, True)


def generated():
    """Each file that holds results, with the text that it should have."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    chart = {ROOT / "docs/images/choosing.svg": choosing_chart(result("labelling.choosing"))}
    return {page: filled(page) for page in pages} | chart


if __name__ == "__main__":
    for path, text in generated().items():
        if not path.exists() or path.read_text("utf-8") != text:
            write_text(path, text)
            print(f"Updated {path.relative_to(ROOT)}")
