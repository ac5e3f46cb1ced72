"""`lfmmi transcribe --stream`: sentences as they end, and partial words on a terminal."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedIOBase
from typing import cast

from lfmmi.audio.ffmpeg import decode_blocks
from lfmmi.audio.live_input import LiveInput
from lfmmi.audio.reading import check_exists, opened
from lfmmi.audio.samples import Samples, mono
from lfmmi.formats.results import Transcription
from lfmmi.recognizer.recognizer import Recognizer
from lfmmi.recognizer.stream.endpoints import Endpoints

_CLEAR_LINE = "\r\x1b[K"


def live_sentences(
    recognizer: Recognizer,
    path: str,
    raw_rate: int | None,
    channel: int | None,
    endpoints: Endpoints,
) -> Iterator[Transcription]:
    """Read a file, a named pipe or, for "-", standard input. Ctrl-C still gives the last words."""
    name = "standard input" if path == "-" else path
    with ExitStack() as stack:
        rate, blocks = _opened_audio(stack, path, name, raw_rate)
        stream = recognizer.stream(rate, endpoints=endpoints)
        stack.callback(_show_partial, "")
        while True:
            try:
                block = next(blocks, None)
            except KeyboardInterrupt:
                _show_partial("")
                yield from stream.finish()
                raise
            if block is None:
                break
            # A choice among channels by their loudness would depend on how the audio arrives.
            samples = block.mean(1) if channel is None else mono(block.T, channel, name)
            if sentences := stream.accept(samples):
                _show_partial("")
                yield from sentences
            _show_partial(stream.partial)
        _show_partial("")
        yield from stream.finish()


def _opened_audio(
    stack: ExitStack, path: str, name: str, raw_rate: int | None
) -> tuple[int, Iterator[Samples]]:
    """The sample rate, and (samples, channels) blocks."""
    file = sys.stdin.buffer
    if path != "-":
        check_exists(path)
        file = stack.enter_context(opened(path))
        if os.path.isfile(path) and raw_rate is None:
            decoded = decode_blocks(file, name)
            _, rate = next(decoded)  # The first block is empty.
            return rate, (block for block, _ in decoded)
    source = LiveInput(cast(BufferedIOBase, file), name, raw_rate)
    return source.rate, source.blocks()


def _show_partial(text: str) -> None:
    """Rewrite one line of the terminal, with the text's end. Some characters take two columns."""
    if sys.stderr.isatty():
        room = shutil.get_terminal_size().columns - 1
        shown = text[-room:] if text.isascii() else text[-(room // 2) :]
        print(_CLEAR_LINE + shown, end="", file=sys.stderr, flush=True)
