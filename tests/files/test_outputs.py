import os
import shutil
import zipfile
from pathlib import Path

import pytest

from lfmmi.errors import InputError
from lfmmi.files.outputs import Outputs, is_checkpoint, named_paths


@pytest.fixture(params=["attributes", "cache"])
def folder(request, tmp_path, monkeypatch):
    """An empty working folder, on a system with extended attributes and on one without."""
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "cache"))
    if request.param == "cache":
        monkeypatch.delattr(os, "setxattr", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def test_a_command_replaces_its_own_output_and_leaves_nothing_else(folder):
    for text in ("first", "second"):
        Outputs("lm").write_text("out", text)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("out", "second")]


@pytest.mark.parametrize("name", ["mine", "new/../mine", "link"])
@pytest.mark.parametrize("text", ["my words", ""])
def test_a_users_file_is_replaced_only_when_told_to(folder, name, text):
    Path("mine").write_text(text)
    Path("link").symlink_to("mine")
    with pytest.raises(InputError, match=r"exists.*--overwrite"):
        Outputs("lm").write_text(name, "new")
    Outputs("lm", overwrite=True).remove(name)
    assert Path("mine").read_text() == text
    Outputs("lm", overwrite=True).write_text(name, "new")
    Outputs("lm").remove(name)
    assert not Path("mine").exists()


def test_an_edit_makes_a_file_the_users_even_at_the_same_size_and_time(folder):
    Outputs("lm").write_text("out", "one")
    before = os.stat("out")
    Path("out").write_text("two")
    os.utime("out", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not Outputs("lm").owns("out")


def test_a_copy_under_another_name_and_another_commands_output_are_not_its_own(folder):
    Outputs("lm").write_text("out", "one")
    shutil.copy2("out", "kept")
    assert Outputs("lm").owns("out")
    assert not Outputs("lm").owns("kept")
    assert not Outputs("transcript").owns("out")


def test_a_mark_that_cannot_be_stored_fails_safe(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "out" / "cache"))
    Outputs("lm").write_text(tmp_path / "out", "one")
    with pytest.raises(InputError, match="--overwrite"):
        Outputs("lm").check(tmp_path / "out")


def test_a_failed_write_does_not_adopt_the_file(folder):
    Path("mine").write_text("my words")
    with pytest.raises(ZeroDivisionError), Outputs("lm", overwrite=True).writing("mine"):
        raise ZeroDivisionError
    assert not Outputs("lm").owns("mine")


@pytest.mark.parametrize("name", ["text", "./text", "symbolic", "hard", "here/text"])
def test_an_input_is_never_touched(folder, name):
    Outputs("lm").write_text("text", "words")
    Path("symbolic").symlink_to("text")
    Path("hard").hardlink_to("text")
    Path("here").symlink_to(".")
    settings = {"data": {"train": ["symbolic", "a\0b"], "val": None}, "order": 3}
    outputs = Outputs("lm", inputs=named_paths(settings), overwrite=True)
    with pytest.raises(InputError, match="is also an input"):
        outputs.check(name)
    outputs.remove(name)
    assert Path("text").read_text() == "words"


def test_a_pipe_needs_no_permission_and_is_never_removed(folder):
    os.mkfifo("pipe")
    outputs = Outputs("lm", inputs=[os.devnull], is_own=lambda path: True)
    outputs.check("pipe", os.devnull)
    outputs.remove("pipe")
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("name", [".", "file/out", "loop", "x" * 300])
def test_what_cannot_be_written_is_refused_before_the_work(folder, name):
    Path("file").touch()
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match=r"cannot be written|is a folder"):
        Outputs("lm", overwrite=True).check(name)


def test_only_our_checkpoints_are_recognised(shared, tmp_path):
    assert is_checkpoint(shared / "faults" / "digits.ckpt")
    with zipfile.ZipFile(tmp_path / "other.ckpt", "w") as archive:
        archive.writestr("other/data.pkl", b"X\x0a\0\0\0state_dict trained beside lfmmi")
    assert not is_checkpoint(tmp_path / "other.ckpt")
    assert not is_checkpoint(Path(__file__))
