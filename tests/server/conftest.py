"""Servers on loopback, in a thread of the test's process, with a model that hears tones."""

import asyncio
import logging
import threading
from contextlib import ExitStack, contextmanager

import pytest

from lfmmi.server.server import Server, ServerConfig
from lfmmi.server.session import warm_up
from lfmmi.server.sockets import bound_socket
from tests.server.clients import tone_recognizer


@pytest.fixture(scope="session")
def recognizer():
    recognizer = tone_recognizer()
    warm_up(recognizer)
    return recognizer


@contextmanager
def running(recognizer, config):
    ready, state = threading.Event(), {}

    async def serve(server):
        state.update(loop=asyncio.get_running_loop(), stopped=asyncio.Event())
        async with server.listening(recognizer):
            ready.set()
            await state["stopped"].wait()

    with bound_socket(config.host, 0) as listener:
        server = Server(listener, config)
        thread = threading.Thread(target=asyncio.run, args=[serve(server)], daemon=True)
        thread.start()
        assert ready.wait(30)
        try:
            yield server.authority
        finally:
            state["loop"].call_soon_threadsafe(state["stopped"].set)
            thread.join(30)
            assert not thread.is_alive()


@pytest.fixture
def start_server(recognizer, caplog):
    """Starts a server and returns its address. Whatever the test does, it must log no error."""
    defaults = {"host": "127.0.0.1", "threads": 2, "max_connections": 20, "idle_seconds": 60}
    with ExitStack() as stack:

        def start(recognizer=recognizer, **settings):
            return stack.enter_context(running(recognizer, ServerConfig(**defaults | settings)))

        yield start
    records = caplog.get_records("call") + caplog.get_records("teardown")
    assert [record for record in records if record.levelno >= logging.ERROR] == []


@pytest.fixture
def address(start_server):
    return start_server()
