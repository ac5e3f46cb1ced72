"""Bad, slow and vanished clients. The fixture also checks that none of them logs an error."""

import asyncio
import gc
import json
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode

from lfmmi.server import server, sockets
from lfmmi.server.session import Session
from lfmmi.server.workers import Pace, Workers
from tests.server.clients import (
    EOF,
    ask,
    client,
    closing,
    handshake,
    is_dropped,
    pcm,
    plain_socket,
    recognize,
    texts,
    tone_recognizer,
)


def config(**settings):
    return json.dumps({"config": settings})


def still_works(address):
    return texts(recognize(address, pcm("AB CA"))) == ["AB CA"]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def admits(address):
    with plain_socket(address) as sock:
        return handshake(sock, "Host: localhost") == 101


BAD_MESSAGES = [
    ("hello", "Expected JSON"),
    ("[1]", "Expected JSON"),
    ('{"eof": 0}', "Expected JSON"),
    ("[" * 100_000, "Expected JSON"),
    (" " * 200_000 + EOF, "at most 131072 characters"),
    ('{"config": 16000}', "must be an object"),
    (config(model="models/other"), "cannot choose the model"),
    *((config(sample_rate=rate), "from 8000 to 192000") for rate in (0, 7999, 1e9, 10**400)),
    *((config(sample_rate=rate), "from 8000 to 192000") for rate in ("nan", "fast", None, [])),
    (config(max_alternatives=-1), "0 or more"),
    (config(phrase_list="phrases.txt"), "list of strings"),
    (config(phrase_list=[1]), "list of strings"),
    (config(phrase_list=["ab"] * 2001), "at most 2000 words"),
    (config(phrase_list=["ab " * 101]), "at most 100 words"),
    (config(phrase_list=["a" * 51]), "at most 50 characters"),
    (config(phrase_list=["\ud800"]), "surrogate"),
    (config(phrase_list=["xyz", "[unk]"]), "can spell no word"),
]


def test_a_bad_message_closes_its_connection_alone_and_says_why(address):
    with client(address) as bystander:
        ask(bystander, pcm("CA BC"))
        for message, reason in BAD_MESSAGES:
            with client(address) as websocket:
                websocket.send(message)
                if "can spell" in reason:  # That is found when the audio starts.
                    websocket.send(b"")
                frame = closing(websocket)
            assert frame.code == 1008 and reason in frame.reason, message[:80]
        assert ask(bystander, EOF)["text"] == "CA BC"


def test_a_message_over_the_limit_is_refused_by_its_header(address):
    with plain_socket(address) as sock:
        handshake(sock, "Host: localhost")
        sock.sendall(struct.pack("!BBQI", 0x82, 0xFF, server.MAX_MESSAGE_BYTES + 1, 0))
        assert struct.unpack_from("!H", sock.recv(1000), 2) == (1009,)


def test_a_client_past_the_limit_waits_for_a_place(start_server):
    address = start_server(max_connections=2)
    with client(address) as first:
        with client(address):
            with pytest.raises(InvalidStatus, match="503"):
                client(address).close()
            assert ask(first, b"") == {"partial": ""}
        eventually(lambda: admits(address))


def test_an_idle_client_is_dropped(start_server):
    with client(start_server(idle_seconds=0.2)) as websocket:
        assert closing(websocket).reason == "Nothing was sent or read for 0.2 seconds."


def test_an_unfinished_handshake_is_dropped(start_server, monkeypatch):
    monkeypatch.setattr(server, "HANDSHAKE_SECONDS", 0.2)
    with plain_socket(start_server()) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n")
        assert is_dropped(sock)


def test_silent_sockets_keep_nobody_out(start_server, monkeypatch):
    monkeypatch.setattr(sockets, "MAX_HANDSHAKES", 4)
    monkeypatch.setattr(server, "HANDSHAKE_SECONDS", 600)
    address = start_server(max_connections=1)
    with ExitStack() as stack:
        silent = [stack.enter_context(plain_socket(address)) for _ in range(10)]
        assert still_works(address) and is_dropped(silent[0])


def test_a_client_that_never_reads_loses_its_place(start_server, monkeypatch):
    monkeypatch.setattr(Session, "reply", lambda self: "x" * 2**20)  # To fill the buffers soon.
    monkeypatch.setattr("lfmmi.server.client.CLOSE_SECONDS", 0.1)
    address = start_server(max_connections=1, idle_seconds=0.3)
    with plain_socket(address) as sock:
        handshake(sock, "Host: localhost")
        sock.sendall(Frame(Opcode.BINARY, b"").serialize(mask=True) * 100)
        eventually(lambda: admits(address))


@pytest.mark.parametrize(
    "frames",
    [
        [Frame(Opcode.PING, b"")] * 1000,
        [Frame(Opcode.BINARY, b"", fin=False), *[Frame(Opcode.CONT, b"", fin=False)] * 1000],
    ],
    ids=["pings", "fragments"],
)
def test_a_flood_of_empty_frames_is_cut_off(address, frames):
    with plain_socket(address) as sock:
        handshake(sock, "Host: localhost")
        with suppress(ConnectionError):
            sock.sendall(b"".join(frame.serialize(mask=True) for frame in frames))
        assert is_dropped(sock)
    assert still_works(address)


@pytest.mark.parametrize(
    "data",
    [b"", b"\x16\x03\x01\x02\x00\xff\n", b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"],
    ids=["nothing", "tls", "post"],
)
def test_what_is_no_handshake_is_dropped(address, data):
    with plain_socket(address) as sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        assert is_dropped(sock)
    assert still_works(address)


def test_a_vanished_client_s_audio_and_session_are_let_go(start_server):
    calls, started, gone = [], threading.Event(), threading.Event()

    def waiting(function):
        def scores(features):
            calls.append(len(features))
            started.set()
            assert gone.wait(30)
            return function(features)

        return scores

    recognizer = tone_recognizer(waiting)
    address = start_server(recognizer, max_connections=1)
    with plain_socket(address) as sock:
        handshake(sock, "Host: localhost")
        sock.sendall(Frame(Opcode.BINARY, bytes(16000 * 60)).serialize(mask=True))
        assert started.wait(30)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # A reset.
    eventually(lambda: admits(address))  # So the event loop runs while the model does.
    gone.set()

    def no_session_is_left():
        gc.collect()
        return not any(type(thing) is Session for thing in gc.get_objects())

    eventually(no_session_is_left)
    assert len(calls) == 1


def test_a_live_client_goes_before_those_that_are_ahead_of_real_time():
    order, gate = [], threading.Event()

    async def main():
        workers = Workers(1)

        def submit(name):
            job = workers.run(lambda: gate.wait(30) and order.append(name), is_ahead=name == "file")
            return asyncio.create_task(job)

        tasks = [*(submit("file") for _ in range(5)), submit("live")]
        await asyncio.sleep(0)
        gate.set()
        await asyncio.gather(*tasks)
        workers.close()

    asyncio.run(main())
    assert order == ["file", "live", "file", "file", "file", "file"]


def test_a_live_client_that_catches_up_after_a_stall_is_not_ahead(monkeypatch):
    now, pace = [100.0], Pace()
    monkeypatch.setattr("lfmmi.server.workers.monotonic", lambda: now[0])
    pace.count(0.2, waited=0)
    now[0] += 10
    for _ in range(50):
        pace.count(0.2, waited=0)
        assert not pace.is_ahead
    for _ in range(50):
        pace.count(0.2, waited=0)
    assert pace.is_ahead


def test_a_client_is_ahead_until_the_server_has_to_wait_for_it(monkeypatch):
    now, pace = [100.0], Pace()
    monkeypatch.setattr("lfmmi.server.workers.monotonic", lambda: now[0])

    def is_ahead_after(messages, interval, waited):
        for _ in range(messages):
            now[0] += interval
            pace.count(0.2, waited)
        return pace.is_ahead

    assert not is_ahead_after(100, interval=0.3, waited=0)  # Live, on a server that is too slow.
    assert not is_ahead_after(10, interval=0, waited=0)  # After a delay in the network.
    assert is_ahead_after(100, interval=0.01, waited=0)  # From a file.
    assert is_ahead_after(100, interval=1, waited=0)  # The same, while others go first.
    assert not is_ahead_after(10, interval=0.2, waited=0.15)
