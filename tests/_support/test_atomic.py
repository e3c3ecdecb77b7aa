import os
import re

import pytest
from support.processes import in_own_network

from textkiln._support.atomic import atomic_path, recover, write_bytes


@pytest.mark.parametrize("kind", ["file", "folder", "mount point", "bound folder"])
def test_a_kill_at_each_step_of_the_write(kind, tmp_path):
    found = in_own_network("-m", "support.killed_writes", tmp_path, kind)
    assert re.fullmatch(r"(old )+(new\s)+", found)


def test_a_live_runs_draft_is_left_alone_and_everything_is_flushed(tmp_path, monkeypatch):
    flushed, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.add(os.fstat(fd).st_ino), fsync(fd)))
    with atomic_path(tmp_path / "out") as draft:
        draft.mkdir()
        (draft / "a").write_text("a")
        recover(tmp_path / "out")
    assert flushed == {p.stat().st_ino for p in (tmp_path, tmp_path / "out", tmp_path / "out/a")}


def test_a_new_file_among_many_is_flushed_whole_or_leaves_nothing(tmp_path, monkeypatch):
    flushed, fsync, target = [], os.fsync, tmp_path / "new/out"
    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.append(os.fstat(fd).st_ino), fsync(fd)))
    with pytest.raises(TypeError):
        write_bytes(target, "not bytes", tidy=False)
    assert list(target.parent.iterdir()) == []
    write_bytes(target, b"whole", 0o600, tidy=False)
    assert flushed == [target.stat().st_ino, target.parent.stat().st_ino]
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"whole", 0o600)
