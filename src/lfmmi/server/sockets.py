"""The listening socket, and the limits on a connection that `websockets` does not set itself."""

from __future__ import annotations

import asyncio
import errno
import socket
from typing import Any

from websockets.asyncio.server import ServerConnection
from websockets.frames import Frame, Opcode
from websockets.protocol import Event

from lfmmi.errors import InputError

MAX_HANDSHAKES = 128
MAX_FILLER_FRAMES_PER_SECOND = 100
_TINY_FRAGMENT_BYTES = 128
_READ_BYTES = 2**13


def bound_socket(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a port in use is reported before the wait for the model."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host {host!r} is no known name or address. Try 127.0.0.1.") from None
    family, kind, protocol, _, address = min(addresses, key=lambda entry: entry[0])  # IPv4 first.
    try:
        listener = socket.socket(family, kind, protocol)
    except OSError as error:
        raise listening_error(host, port, error) from None
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # For a quick restart.
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise listening_error(host, port, error) from None
    return listener


def listening_error(host: str, port: int, error: OSError) -> InputError:
    if error.errno == errno.EADDRINUSE:
        return InputError(
            f"Port {port} of {host} is in use. Stop what is using it, or give another --port."
        )
    return InputError(
        f"Cannot listen on port {port} of {host} ({error.strerror}). Give another --host or --port."
    )


class Connections:
    """Every open socket. A client is one whose handshake has been accepted."""

    def __init__(self) -> None:
        self.clients: set[ServerConnection] = set()
        self._handshaking: dict[ServerConnection, None] = {}  # Oldest first.

    def add(self, connection: ServerConnection) -> None:
        if len(self._handshaking) >= MAX_HANDSHAKES:
            # Refusing the newest would let silent sockets keep everyone else out.
            oldest = next(iter(self._handshaking))
            self.remove(oldest)
            oldest.transport.abort()
        self._handshaking[connection] = None

    def admit(self, connection: ServerConnection) -> None:
        if connection in self._handshaking:  # It may have gone already.
            del self._handshaking[connection]
            self.clients.add(connection)

    def remove(self, connection: ServerConnection) -> None:
        self._handshaking.pop(connection, None)
        self.clients.discard(connection)

    def abort_all(self) -> None:
        for connection in [*self._handshaking, *self.clients]:
            connection.transport.abort()


class Connection(ServerConnection, asyncio.BufferedProtocol):
    """Keeps a flood of tiny frames from taking over the event loop.

    asyncio would read 256 KiB at once, which can be 40,000 frames to parse before any other client
    is served. And pings and fragments never reach the handler, so it cannot slow them down.
    """

    def __init__(self, *args: Any, connections: Connections, **options: Any) -> None:
        super().__init__(*args, **options)
        self._connections = connections
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._second = self._filler_frames = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.remove(self)
        super().connection_lost(exc)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(self._buffer[:nbytes]))

    def process_event(self, event: Event) -> None:
        if isinstance(event, Frame) and _is_filler(event):
            if (second := int(self.loop.time())) != self._second:
                self._second, self._filler_frames = second, 0
            self._filler_frames += 1
            if self._filler_frames > MAX_FILLER_FRAMES_PER_SECOND:
                self.transport.abort()
        super().process_event(event)


def _is_filler(frame: Frame) -> bool:
    is_tiny_fragment = not frame.fin and len(frame.data) < _TINY_FRAGMENT_BYTES
    return is_tiny_fragment or frame.opcode in (Opcode.PING, Opcode.PONG)
