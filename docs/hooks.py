"""What MkDocs makes from the code: the command reference, the changelog and the examples."""

import re
from html import escape
from pathlib import Path

from mkdocs.structure.files import File

from textkiln.cli.commands import COMMANDS
from textkiln.cli.guide import description, guide

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    for path in sorted(ROOT.glob("examples/*.py")):
        page = f"# examples/{path.name}\n\n```python\n{path.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=page))
    changes = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changes))


def on_page_markdown(markdown, **_):
    # A link to a program leads to its file in the repository, and to its page on the site.
    markdown = re.sub(r"\.\./(examples/\w+)\.py\)", r"\1.md)", markdown)
    markdown = markdown.replace("../CHANGELOG.md", "changelog.md")
    if "<!-- commands -->" in markdown:
        lines = (line for command in COMMANDS for line in section(command))
        markdown = markdown.replace("<!-- commands -->", "\n".join(lines))
    return markdown


def section(command):
    found = guide(command)
    yield f"## {command.name}\n"
    yield from (f"{prose(paragraph)}\n" for paragraph in description(command.name))
    yield f"```text\n{found.usage}\n```\n\nFor example:\n\n```sh\n{found.example}\n```\n"
    for title, entries in found.groups.items():
        yield f"| {title} | Meaning |\n|---|---|"
        yield from (f"| `{entry}` | {prose(entry.meaning)} |" for entry in entries)
        yield ""


def prose(text):
    return re.sub(r"--[a-z][\w-]*", r"`\g<0>`", escape(text, quote=False))
