import errno
import signal
import sys
from contextlib import suppress
from multiprocessing import resource_sharer
from pathlib import Path

import pytest
import soundfile

from lfmmi.cli.exit_status import report_errors
from lfmmi.cli.failures import explanation
from tests.commands import lfmmi


def press_ctrl_c(*_, **__):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def in_the_foreground():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_ctrl_c_while_writing_exits_with_130_and_keeps_the_old_output(monkeypatch, tmp_path):
    (text := tmp_path / "text").write_text("a one two\n")
    arguments = ["score", "--ref", text, "--hyp", text, "--out", tmp_path / "out"]
    lfmmi(*arguments)
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    text.write_text("a one two three\n")
    monkeypatch.setattr("os.fsync", press_ctrl_c)
    lfmmi(*arguments, status=130)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("instead", [lambda: sys.exit(1), lambda: 1 / 0, lambda: None])
def test_whatever_a_library_makes_of_ctrl_c(instead):
    def command():
        with suppress(KeyboardInterrupt):
            press_ctrl_c()
        instead()

    assert report_errors(command) == 130


def test_ctrl_c_within_an_evaluation(monkeypatch, tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.0] * 8000, 8000)
    (tmp_path / "wav.scp").write_text("a a.wav")
    monkeypatch.setattr("lfmmi.evaluation.passes.loop.score_batch", press_ctrl_c)
    checkpoint = Path(__file__).parents[1] / "fixtures/checkpoint-v1.ckpt"
    data = ["data=kaldi", f"data.test={tmp_path}", f"out_dir={tmp_path}/out"]
    lfmmi("evaluate", f"checkpoint={checkpoint}", *data, status=130)


def test_a_full_disk_is_named_and_a_bug_keeps_its_traceback(capsys):
    def failing(number):
        raise ValueError("A logger's own complaint") from OSError(number, "No space", "events")

    assert report_errors(lambda: failing(errno.ENOSPC)) == 1
    assert "lfmmi: error: events: cannot be written" in capsys.readouterr().err
    with pytest.raises(ValueError, match="complaint"):
        report_errors(lambda: failing(errno.EBADF))


def test_a_worker_that_dies_while_handing_over_a_batch_is_named(tmp_path):
    handle = resource_sharer.DupFd.__new__(resource_sharer.DupFd)
    handle._id = (str(tmp_path / "gone"), 1)  # The socket of a process that has ended.
    with pytest.raises(OSError) as failure:
        handle.detach()
    assert explanation(failure.value).startswith("A worker process was killed")
    assert explanation(ConnectionResetError()) is None
