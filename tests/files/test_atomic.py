import gzip
import os
import stat
import subprocess
import sys

import pytest

from lfmmi import InputError
from lfmmi.files.atomic import atomic_path, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (target := tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), atomic_path(target) as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"


@pytest.mark.parametrize("target", [".", "", "folder"])
def test_a_folder_is_no_target(tmp_path, monkeypatch, target):
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot be written"), atomic_path(target) as partial:
        partial.write_text("new")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed_and_its_own_name_chooses_the_compression(tmp_path, exists):
    (real := tmp_path / "elsewhere" / "blob").parent.mkdir()
    if exists:
        real.write_text("old")
    (link := tmp_path / "lm.gz").symlink_to("elsewhere/blob")
    with atomic_path(link) as partial:
        assert partial.suffix == ".gz"
        partial.write_bytes(gzip.compress(b"new"))
    assert link.is_symlink() and gzip.decompress(real.read_bytes()) == b"new"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, mode):
    (target := tmp_path / "file").write_text("old")
    target.chmod(mode)
    with atomic_path(target) as partial:
        partial.write_text("new")
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", mode)


def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text(pipe, "new")
    assert os.read(reader, 10) == b"new" and pipe.is_fifo()
    os.close(reader)


def test_a_device_is_written_into():
    terminal, device = os.openpty()
    write_text(os.ttyname(device), "new")
    assert os.read(terminal, 10) == b"new"
    os.close(device)
    os.close(terminal)


def test_standard_output_is_appended_to_where_the_shell_sent_it(tmp_path):
    (log := tmp_path / "log").write_text("old\n")
    code = "from lfmmi.files.atomic import *; print(1); write_text('/dev/stdout', '2'); print(3)"
    with log.open("a") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
    assert log.read_text() == "old\n1\n23\n"
