"""What MkDocs makes from the code: the command reference, the changelog and the examples."""

import re
from html import escape
from pathlib import Path

from mkdocs.structure.files import File

from textkiln.cli.app import app, flags
from textkiln.cli.guide import guide, subcommands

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
        markdown = markdown.replace("<!-- commands -->", "\n".join(commands([])))
    return markdown


def commands(parent):
    for words, command in subcommands(app, parent):
        yield from section(guide(app, flags, words)) if command.default_command else commands(words)


def section(found):
    yield f"## {found.name}\n\n{prose(found.description)}\n"
    yield f"```text\n{found.usage}\n```\n\nFor example:\n\n```sh\n{found.example}\n```\n"
    for title, entries in found.groups.items():
        yield f"| {title} | Meaning |\n|---|---|"
        yield from (f"| `{entry}` | {prose(entry.meaning)} |" for entry in entries)
        yield ""


def prose(text):
    return re.sub(r"--[a-z][\w-]*", r"`\g<0>`", escape(text, quote=False))
