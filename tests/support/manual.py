"""The commands and programs on a page of the manual."""

import re
import shlex

from support.tiny import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()


def commands(page, program="textkiln"):
    found = [shlex.split(line)[1:] for line in lines(page) if line.startswith(program)]
    assert found, page
    return found
