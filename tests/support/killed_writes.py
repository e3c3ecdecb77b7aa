"""Kill an atomic write at each of its steps. It mounts folders, so run it only in a namespace.

It is a program of its own because the tests' process is slow to fork.
"""

import os
import signal
import subprocess
import sys
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from textkiln._support.atomic import atomic_path, recover


def content(path):
    if path.is_file():
        return path.read_bytes()
    return {
        str(p.relative_to(path)): p.read_bytes()
        for p in path.rglob("*")
        if p.is_file() and ".textkiln" not in str(p.relative_to(path))
    }


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def killed_at(step, write):
    """Run `write` in a process that dies at that file operation. False if it ends first."""

    def main():
        calls = count()

        def counted(real):
            def call(*arguments, **options):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return call

        for name in ("replace", "fsync", "link", "unlink", "rmdir"):
            setattr(os, name, counted(getattr(os, name)))
        write()

    process = get_context("fork").Process(target=main)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def print_what_each_kill_leaves(kind):
    target = Path("out")

    def write(word):
        with atomic_path(target) as draft:
            for path in [draft] if kind == "file" else [draft / "a", draft / word / "b"]:
                path.parent.mkdir(exist_ok=True)
                path.write_text(word)
        return content(target)

    if kind == "mount point":
        target.mkdir()
        mount("-t", "tmpfs", "tmpfs", target)
    elif kind == "bound folder":  # which nothing shows to be a mount point until a rename fails
        target.mkdir()
        mount("--bind", target, target)
    new, old = write("new"), write("old")
    found = []
    while killed_at(len(found), lambda: write("new")):
        assert recover(target) == target
        left = content(target)
        found.append("old" if left == old else "new" if left == new else "broken")
        assert write("old") == old
        assert not [path for path in Path().rglob(".*") if not path.name.endswith(".lock")]
    print(*found)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    print_what_each_kill_leaves(sys.argv[2])
