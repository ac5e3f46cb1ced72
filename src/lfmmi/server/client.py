"""The exchange with one client: a message, its reply, and the next message."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from time import monotonic

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State

from lfmmi.errors import InputError
from lfmmi.server.messages import read_command
from lfmmi.server.session import BYTES_PER_SAMPLE, Session
from lfmmi.server.workers import Pace, Result, Workers
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

CLOSE_SECONDS = 2.0
_JOB_SECONDS = 0.25  # A longer message is cut into jobs, so that others' come between them.
# What a message counts as, in seconds of audio, in judging whether a client is ahead of real time.
_EMPTY_MESSAGE_SECONDS = 0.002
_COMMAND_SECONDS = 0.1
_MAX_REASON_BYTES = 123  # A close frame holds no more.


class Client:
    def __init__(
        self, connection: ServerConnection, session: Session, workers: Workers, idle_seconds: float
    ) -> None:
        self._connection, self._session, self._workers = connection, session, workers
        self._idle_seconds = idle_seconds
        self._pace = Pace()
        self._name = (connection.remote_address or ["A client"])[0]

    async def serve(self) -> None:
        """A fault is told in the close frame: clients would take any JSON for a result."""
        try:
            await self._exchange()
        except ConnectionClosed:
            pass
        except TimeoutError:
            await self._refuse(f"Nothing was sent or read for {self._idle_seconds:g} seconds.")
        except InputError as error:
            await self._refuse(str(error))
        else:
            await self._close(CloseCode.NORMAL_CLOSURE)

    async def _exchange(self) -> None:
        while True:
            message = await self._receive()
            if isinstance(message, bytes):
                await self._send(await self._recognize(message))
                continue
            reply, is_last = await self._run(partial(self._obey, message))
            if reply is not None:
                await self._send(reply)
            if is_last:
                return

    async def _receive(self) -> str | bytes:
        start = monotonic()
        async with asyncio.timeout(self._idle_seconds):
            message = await self._connection.recv()
        seconds = _COMMAND_SECONDS
        if isinstance(message, bytes):
            seconds = max(len(message) / self._bytes_per_second, _EMPTY_MESSAGE_SECONDS)
        self._pace.count(seconds, waited=monotonic() - start)
        return message

    @property
    def _bytes_per_second(self) -> int:
        return BYTES_PER_SAMPLE * self._session.config.sample_rate

    def _obey(self, message: str) -> tuple[str | None, bool]:
        """The reply to a text message, if it gets one, and whether it is the last."""
        command = read_command(message)
        if "config" in command:
            self._session.configure(command["config"])
            return None, False
        return self._session.final_reply(), bool(command.get("eof"))

    async def _recognize(self, audio: bytes) -> str:
        session = self._session
        if not session.is_started:
            await self._start()
        job_bytes = round(_JOB_SECONDS * self._bytes_per_second)
        for start in range(0, max(len(audio), 1), job_bytes):
            await self._run(partial(session.accept, audio[start : start + job_bytes]))
        return session.reply()

    async def _start(self) -> None:
        if not self._session.config.phrase_list:
            await self._run(self._session.start)
        elif left_out := await self._workers.compile(self._if_connected(self._session.start)):
            logger.warning(
                "%s: left out %s of phrase_list that the model cannot spell, such as %s.",
                self._name,
                counted(len(left_out), "word"),
                ", ".join(map(repr, left_out[:5])),
            )

    async def _run(self, job: Callable[[], Result]) -> Result:
        return await self._workers.run(self._if_connected(job), self._pace.is_ahead)

    def _if_connected(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """A job is dropped if its client has gone by the time that its turn comes."""

        def guarded() -> Result:
            if self._connection.state is not State.OPEN:
                raise ConnectionClosed(None, None)
            return job()

        return guarded

    async def _send(self, reply: str) -> None:
        async with asyncio.timeout(self._idle_seconds):
            await self._connection.send(reply)

    async def _refuse(self, reason: str) -> None:
        logger.warning("%s was disconnected: %s", self._name, reason)
        shortened = reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        await self._close(CloseCode.POLICY_VIOLATION, shortened)

    async def _close(self, code: CloseCode, reason: str = "") -> None:
        try:
            # The library's own limit does not cover a client that has stopped reading.
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._connection.close(code, reason)
        except TimeoutError:
            self._connection.transport.abort()
