"""`lfmmi serve` as a process. Run as a module, this file is that command with a model of tones."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import refusal
from tests.test_without_torch import BLOCKED


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_on_loopback_without_torch_until_a_signal(stop):
    from tests.server.clients import ask, client, closing, pcm, plain_socket, recognize, texts

    command = [sys.executable, "-m", "tests.cli.test_serve", "serve", "tones", "--port", "0"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (
                re.match(r"Listening on ws://(127.0.0.1:\d+)", line) for line in process.stderr
            )
            address = next(filter(None, lines))[1]
            assert texts(recognize(address, pcm("AB CA"))) == ["AB CA"]
            with plain_socket(address), client(address) as websocket:
                ask(websocket, pcm("AB"))
                process.send_signal(stop)
                assert closing(websocket).code == 1001
                assert process.wait(30) == 0
            assert process.stderr.read() == ""
        finally:
            process.kill()


def test_a_port_in_use_is_reported_before_the_model_is_read(capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        error = refusal(capsys, "serve", "no-such-model", "--port", port)
    assert f"Port {port} of 127.0.0.1 is in use" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--port", "70000"], "--port is 70000"),
        (["--pause", "0"], "pause is 0"),
        (["--threads", "0"], "--threads is 0"),
        (["--idle-seconds", "nan"], "--idle-seconds is nan"),
        (["--max-connections", "9999999999"], "ulimit -n"),
        (["--decode", "beam"], "KEY=VALUE"),
        (["--allow-origin", "*"], "is not an origin"),
        ([], "no-such-model"),
    ],
)
def test_a_bad_argument_is_named(capsys, flags, message):
    assert message in refusal(capsys, "serve", "no-such-model", "--port", "0", *flags)


def test_the_missing_extra_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "websockets", None)
    assert "pip install" in refusal(capsys, "serve", "model", "--port", "0")


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(BLOCKED))
    from lfmmi.cli import main
    from lfmmi.recognizer import recognizer
    from tests.server.clients import tone_recognizer

    recognizer.load = lambda model: tone_recognizer()
    sys.exit(main())
