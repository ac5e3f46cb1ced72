"""The server: it admits clients, hands out its page, and stops when told to."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from lfmmi.server.access import Access
from lfmmi.server.client import CLOSE_SECONDS, Client
from lfmmi.server.session import Session
from lfmmi.server.sockets import Connection, Connections, listening_error
from lfmmi.server.workers import Workers

if TYPE_CHECKING:
    from lfmmi.recognizer.recognizer import Recognizer
    from lfmmi.recognizer.stream.endpoints import Endpoints

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 2**20
HANDSHAKE_SECONDS = 10.0
_PING_SECONDS = 20.0  # As Vosk's server does, which keeps proxies from closing a quiet connection.
_QUEUED_FRAMES = 4  # Past these, a client's socket is not read.
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/captions.css": ("captions.css", "text/css"),
    "/captions.js": ("captions.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
}
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


@dataclass(frozen=True)
class ServerConfig:
    """The flags of `lfmmi serve`."""

    host: str
    threads: int
    max_connections: int
    idle_seconds: float
    allow_origin: Sequence[str] = ()
    endpoints: Endpoints | None = None


class Server:
    """`listener` is bound already. `is_local` is whether only this machine can reach it."""

    def __init__(self, listener: socket.socket, config: ServerConfig) -> None:
        self._listener, self._config = listener, config
        self._address, self._port = listener.getsockname()[:2]
        self.is_local = ipaddress.ip_address(self._address).is_loopback
        self._access = Access(config.host, self.is_local, config.allow_origin)
        self._connections = Connections()
        folder = files("lfmmi.server") / "page"
        self._page = {
            path: ((folder / name).read_text("utf-8"), media_type)
            for path, (name, media_type) in _PAGE_FILES.items()
        }

    @property
    def authority(self) -> str:
        """The address and port, as a URL writes them."""
        address = f"[{self._address}]" if ":" in self._address else self._address
        return f"{address}:{self._port}"

    @asynccontextmanager
    async def listening(self, recognizer: Recognizer) -> AsyncIterator[None]:
        """Serve until the block ends, and then close every connection."""
        workers = Workers(self._config.threads)

        async def serve_client(connection: ServerConnection) -> None:
            session = Session(recognizer, self._config.endpoints)
            await Client(connection, session, workers, self._config.idle_seconds).serve()

        create_connection: Any = partial(Connection, connections=self._connections)
        try:
            server = await serve(
                serve_client,
                sock=self._listener,
                create_connection=create_connection,
                process_request=self._answer_request,
                process_response=self._admit,
                server_header=None,
                compression=None,  # Audio hardly compresses.
                open_timeout=HANDSHAKE_SECONDS,
                ping_interval=_PING_SECONDS,
                ping_timeout=None,  # Asterisk and FreeSWITCH read only while they send audio.
                close_timeout=CLOSE_SECONDS,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=_QUEUED_FRAMES,
                write_limit=0,  # A reply that has been sent survives the closing of its socket.
            )
        except OSError as error:
            raise listening_error(self._config.host, self._port, error) from None
        try:
            yield
        finally:
            server.close()
            abort = asyncio.get_running_loop().call_later(
                CLOSE_SECONDS, self._connections.abort_all
            )
            await server.wait_closed()
            abort.cancel()
            workers.close()

    def _answer_request(self, connection: ServerConnection, request: Request) -> Response | None:
        """The HTTP response, or None to go on with a websocket's handshake, on any path."""
        is_websocket = "websocket" in ",".join(request.headers.get_all("Upgrade")).lower()
        if refusal := self._access.refusal(request.headers, is_websocket):
            return connection.respond(HTTPStatus.FORBIDDEN, refusal + "\n")
        if not is_websocket:
            return self._page_file(connection, request.path.partition("?")[0])
        if len(self._connections.clients) >= self._config.max_connections:
            message = "The server has as many clients as --max-connections allows."
            logger.warning("A client was refused. %s", message)
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, message + "\n")
        return None

    def _admit(self, connection: ServerConnection, request: Request, response: Response) -> None:
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            self._connections.admit(connection)

    def _page_file(self, connection: ServerConnection, path: str) -> Response:
        if path not in self._page:
            return connection.respond(HTTPStatus.NOT_FOUND, "The only page is /.\n")
        text, media_type = self._page[path]
        response = connection.respond(HTTPStatus.OK, text)
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = f"{media_type}; charset=utf-8"
        response.headers["Content-Security-Policy"] = _PAGE_POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response
