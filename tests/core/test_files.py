import errno
import os
import subprocess
import sys

import pytest

from rarekin import RarekinError
from rarekin.core.files import check_writable, new_folder, replacing, stem_of


@pytest.mark.parametrize("name", ["a.b.csv", "a.b.csv.gz", "a.b.CSV.BZ2", "a.b.tsv.xz", "in/a.b.csv.zip"])
def test_a_stem_lacks_the_extensions_of_format_and_compression(name):
    assert stem_of(name) == "a.b"


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_bytes(b"old")
    return path


def test_a_finished_write_replaces_the_file_and_keeps_its_mode(old):
    old.chmod(0o600)
    mode = old.stat().st_mode
    with replacing(old) as file:
        file.write(b"new")
        assert old.read_bytes() == b"old"
    assert (old.read_bytes(), old.stat().st_mode, list(old.parent.iterdir())) == (b"new", mode, [old])


def test_a_full_disk_leaves_the_old_file(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RarekinError, match="No space left"), replacing(old) as file:
        file.write(b"new")
    assert (old.read_bytes(), list(old.parent.iterdir())) == (b"old", [old])


def test_a_kill_during_the_write_leaves_the_old_file(old):
    code = (
        "import sys; from rarekin.core.files import replacing\n"
        "with replacing(sys.argv[1]) as file:\n"
        "    file.write(b'half'); file.flush(); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, old], stdin=-1, stdout=-1) as writer:
        assert writer.stdout.readline()
        writer.kill()
    assert old.read_bytes() == b"old"


def test_a_new_folder_appears_only_when_it_is_complete(tmp_path):
    with pytest.raises(KeyError), new_folder(tmp_path / "out"):
        raise KeyError
    assert not list(tmp_path.iterdir())
    with new_folder(tmp_path / "out") as draft:
        (draft / "part").touch()
        (draft / ".unfinished").touch()
        assert not (tmp_path / "out").exists()
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["out", "part"]


def test_places_that_cannot_be_written_are_named(tmp_path):
    with pytest.raises(RarekinError, match="there is no folder"):
        check_writable(tmp_path / "absent" / "a.csv")
    with pytest.raises(RarekinError, match="it is a folder"):
        check_writable(tmp_path)
