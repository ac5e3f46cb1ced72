"""Clients for the server's tests, and the audio that they send."""

import json
import socket

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from lfmmi.audio.resampling import resample
from lfmmi.recognizer.recognizer import Recognizer
from tests.recognizer import numpy_models
from tests.recognizer.numpy_models import RATE, say

EOF = '{"eof" : 1}'
RESET = '{"reset" : 1}'


def tone_recognizer(wrap=lambda function: function, method="graph"):
    """It streams. `wrap` is given its function from features to scores."""
    description = numpy_models.recognizer().description
    function = numpy_models.ctc_function(description.lang)
    return Recognizer(description, wrap(function), {"method": method})


def pcm(*sentences, rate=RATE):
    """The sentences as tones, with pauses of 2.5 s between them."""
    pause = 1e-4 * np.random.default_rng(1).standard_normal(int(2.5 * RATE))
    parts = [part for sentence in sentences for part in (pause, say(sentence))][1:]
    samples = resample(np.concatenate(parts).astype(np.float32), RATE, rate)
    return (samples * 32767).astype("<i2").tobytes()


def client(address, path="", **options):
    return connect(f"ws://{address}{path}", proxy=None, **options)


def configure(websocket, **settings):
    websocket.send(json.dumps({"config": settings}))


def ask(websocket, message):
    websocket.send(message)
    return json.loads(websocket.recv(30))


def send_audio(websocket, audio, size=3200):
    return [ask(websocket, audio[start : start + size]) for start in range(0, len(audio), size)]


def texts(replies):
    return [reply["text"] for reply in replies if "text" in reply]


def recognize(address, audio, size=3200, **settings):
    """Every reply, up to that to eof, after which the server must have no more to say."""
    with client(address) as websocket:
        if settings:
            configure(websocket, **settings)
        replies = [*send_audio(websocket, audio, size), ask(websocket, EOF)]
        assert closing(websocket).code == 1000
    return replies


def closing(websocket):
    """The close frame, which must be the next thing to arrive."""
    with pytest.raises(ConnectionClosed) as closed:
        websocket.recv(30)
    return closed.value.rcvd


def plain_socket(address):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=30)


def handshake(sock, *headers, path="/"):
    """Open a websocket with just these further headers, and return the status."""
    lines = [f"GET {path} HTTP/1.1", "Upgrade: websocket", "Connection: Upgrade", *headers]
    lines += ["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]
    sock.sendall("\r\n".join([*lines, "", ""]).encode())
    response = b""
    while not response.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
        response += byte
    return int(response.split()[1])


def is_dropped(sock):
    """Read until the server ends the connection."""
    try:
        while sock.recv(2**16):
            pass
    except ConnectionError:
        pass
    except TimeoutError:
        return False
    return True
