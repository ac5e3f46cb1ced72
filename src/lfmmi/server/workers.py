"""The threads that recognise, and how clients share them.

A client has at most one short job waiting, and jobs run in order, so clients take turns. Those that
send faster than real time also queue for a few places of their own. However many they are, a live
client then waits for only a job or two of theirs.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

Result = TypeVar("Result")

_BURST_SECONDS = 2.0  # How much audio a live client may deliver at once, after a delay.
# After a stall, every live client has a backlog. Were they all taken to be ahead, they would get
# too few threads ever to catch up. So a client may make up for so much of the time that has passed.
_BACKLOG_SECONDS = 60.0
_LIVE_SPEED = 1.25  # Above 1, so that a client that has caught up is soon live again.
_REST_RATIO = 3  # Phrase lists get a quarter of one thread's time.


class Pace:
    """Tells whether a client is ahead of real time."""

    def __init__(self) -> None:
        self.is_ahead = False
        # When a live client could have sent as much audio as this one has.
        self._due: float | None = None

    def count(self, seconds: float, waited: float) -> None:
        """Count a message of so many seconds of audio, for which the server `waited` so long."""
        now = monotonic()
        start = now if self._due is None else max(self._due, now - _BACKLOG_SECONDS)
        due = start + seconds / _LIVE_SPEED
        self._due = min(due, now + 2 * _BURST_SECONDS)
        # On a busy server even a file is read slowly, but its next message is always there.
        has_more = waited < seconds / 4
        self.is_ahead = due > now + _BURST_SECONDS or (self.is_ahead and has_more)


class Workers:
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "recognition")
        self._places_when_ahead = asyncio.Semaphore(max(1, threads - 1))
        self._compiler = ThreadPoolExecutor(1, "phrase-lists")
        self._compiler_turn = asyncio.Lock()

    async def run(self, job: Callable[[], Result], is_ahead: bool) -> Result:
        loop = asyncio.get_running_loop()
        if not is_ahead:
            return await loop.run_in_executor(self._pool, job)
        async with self._places_when_ahead:
            return await loop.run_in_executor(self._pool, job)

    async def compile(self, job: Callable[[], Result]) -> Result:
        """Run a job that builds a graph. It holds the GIL, so a rest follows before the next."""
        loop = asyncio.get_running_loop()
        await self._compiler_turn.acquire()
        start = loop.time()
        try:
            return await loop.run_in_executor(self._compiler, job)
        finally:
            loop.call_later(_REST_RATIO * (loop.time() - start), self._compiler_turn.release)

    def close(self) -> None:
        for pool in (self._pool, self._compiler):
            pool.shutdown(cancel_futures=True)
