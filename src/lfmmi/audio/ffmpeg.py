"""Decoding any audio or video file with FFmpeg, through PyAV, and noticing what is missing.

FFmpeg plays whatever it can and says nothing of the rest, so what it gave is checked against
what the file claims. Audio that is certainly lost is an error; a doubt is a warning.
"""

from __future__ import annotations

import logging
import math
import os
import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

# Kaldi's allowance for a segment that ends after its recording.
MAX_OVERSHOOT_SECONDS = 0.5
_OPTIONS = {
    "protocol_whitelist": "none",  # A playlist must not open other files, or the network.
    "max_probe_packets": "1",  # Or most of a WAV file's time goes on seeking DTS in its samples.
    "max_size": "65536",  # Of a WAV file's packets.
}
# In seconds.
_LEAD = 0.5  # A lossy frame borrows from earlier ones, so a seek must land early.
_SLACK = 0.2  # Lossy codecs pad and trim their ends, and containers round their times.
_LONGEST_GAP = 600  # A longer jump in the timestamps is a new clock, not a pause.
# Programs that write WAV to a pipe cannot know its size, and put 0 or about 2^31 or 2^32.
_UNKNOWN_WAV_SIZE = 0x7FFF0000
_TAG_BYTES = 1 << 13
_VORBIS_BLOCK = 2048


def decode_blocks(
    file: BinaryIO, name: str, start: float = 0.0, end: float | None = None, *, piped: bool = False
) -> Iterator[tuple[Samples, int]]:
    """Yield at least one (samples, channels) block from `start` to `end` seconds, with the rate.

    Args:
        piped: a program wrote the file as it went, so its header may be a guess.
    """
    import av

    try:
        with av.open(_Unnamed(file), "r", container_options=_OPTIONS) as container:
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise InputError(f"{name}: not readable as audio (it has no sound). Replace it.")
            yield from _Decoder(container, file, name, piped).blocks(start, end)
    except InputError:
        raise
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{name}: not readable as audio ({reason}). Replace it, or convert it to WAV or FLAC."
        ) from None


class _Decoder:
    """One pass over the first audio stream. Times are a player's, from the start of the file."""

    def __init__(self, container: Any, file: BinaryIO, name: str, piped: bool) -> None:
        self.container, self.file, self.name = container, file, name
        self.stream = container.streams.audio[0]
        here, self.size = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(here)
        self.stream.codec_context.thread_count = 1  # As for the converter, in `_converted`.
        self.lossy = self.stream.codec_context.codec.lossy
        if not self.lossy:
            self.stream.codec_context.options = {"err_detect": "crccheck+explode"}
        self.damaged = False
        self.first_byte, self.last_byte, self.last_time = self.size, 0, 0.0
        self.can_seek = container.format.name != "wav" or _has_exact_byte_rate(file)
        # FFmpeg reads the header of a big-endian WAV file, but takes its samples for little-endian.
        codec = re.fullmatch(r"pcm_[sf](\d+)le", self.stream.codec_context.name)
        self.swapped_bytes = int(codec[1]) // 8 if codec and _peek(file, 0, 4) == b"RIFX" else 0
        if container.format.name == "wav" and (fault := _wav_fault(file, self.size)):
            if not piped:
                raise InputError(f"{name}: {fault}")
            _warn(name, fault)

    def blocks(self, start: float, end: float | None) -> Iterator[tuple[Samples, int]]:
        frames = self._frames()
        head = next(frames, None)
        like = self.stream.codec_context if head is None else head
        rate, layout = like.sample_rate, like.layout
        if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE or not layout.nb_channels:
            raise InputError(f"{self.name}: a sample rate of {rate} Hz. The header is damaged.")
        yield np.zeros((0, layout.nb_channels), np.float32), rate
        first, last = round(start * rate), math.inf if end is None else round(end * rate)
        position, origin = 0, 0.0
        if head is not None:
            origin = head.time or 0.0
            if len(self.container.streams) > 1 and self.container.start_time is not None:
                origin = min(origin, self.container.start_time / 1e6)  # The picture may lead.
            frames = chain([head], frames)
            if start > 2 * _LEAD and head.time is not None and self.can_seek:
                frames, position = self._seek(origin, start, rate)
        blocks = _converted(frames, self.name, rate, layout, origin, position)
        if self.container.format.name == "ogg" and "vorbis" in self.stream.codec_context.name:
            blocks = _trimmed(blocks, (self.stream.duration or 0) - position, layout.nb_channels)
        for block in blocks:
            part = block[max(first - position, 0) : max(min(last - position, len(block)), 0)]
            if not np.isfinite(part).all():
                raise InputError(f"{self.name}: holds NaN or infinite samples. Replace the file.")
            if len(part):
                yield part, rate
            position += len(block)
            if position >= last:
                break
        else:
            self._check_end(position / rate, origin)
        if not 0 <= first <= min(last, position) or (
            end is not None and last > position + MAX_OVERSHOOT_SECONDS * rate
        ):
            raise InputError(
                f"{self.name}: lasts {position / rate:.2f} s, so it has no segment from {start} "
                f"to {end} s. Correct the times, or replace the file if it is truncated."
            )
        if self.damaged:
            _warn(self.name, "part of it is damaged or cut off, and was skipped. Check the file.")

    def _seek(self, origin: float, start: float, rate: int) -> tuple[Iterator[Any], int]:
        """The frames from somewhere before `start`, and the number of the first one's sample."""
        import av

        early = _LEAD
        while True:
            time = max(start - early, 0.0)
            early *= 8
            try:
                # Before the origin is a codec's warm-up, which the first frame needs.
                target = int((origin + (time or -_LEAD)) / self.stream.time_base)
                self.container.seek(target if time else min(target, 0), stream=self.stream)
            except (av.FFmpegError, OverflowError):
                if time:
                    continue
                self.container.seek(0)
            frames = self._frames()
            head = next(frames, None)
            if head is not None and head.time is not None and head.time - origin <= start:
                return chain([head], frames), round((head.time - origin) * rate)
            if not time:
                return chain([head] if head else [], frames), 0

    def _frames(self) -> Iterator[Any]:
        import av

        for packet in self.container.demux():
            if packet.size and packet.pos is not None:
                self.first_byte = min(self.first_byte, packet.pos)
                self.last_byte = max(self.last_byte, packet.pos + packet.size)
            if packet.stream is not self.stream:
                if packet.pts is not None:
                    reached = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self.last_time = max(self.last_time, float(reached))
                continue
            # The last packet of a WAV file of unknown size is short, and so marked.
            self.damaged |= packet.is_corrupt and self.container.format.name != "wav"
            if (width := self.swapped_bytes) and packet.size:
                data = np.frombuffer(bytes(packet), np.uint8)
                whole = data[: len(data) // width * width].reshape(-1, width)
                packet.update(whole[:, ::-1].tobytes().ljust(packet.size, b"\0"))
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                if self.lossy:  # As a player does, at the tags between joined MP3s for one.
                    self.damaged = True
                elif packet.size >= 8:  # Less is the odd byte after the last whole sample.
                    raise

    def _check_end(self, seconds: float, origin: float) -> None:
        stream, stated, reached = self.stream, 0.0, seconds
        if stream.duration:
            stated = float(stream.duration * stream.time_base)
        elif self.container.duration:
            stated, reached = self.container.duration / 1e6, max(origin + seconds, self.last_time)
        # With no length in the header, FFmpeg divides the size by the first frames' bit rate.
        guess = (self.size - self.first_byte) * 8 / (stream.bit_rate or math.inf)
        guessed = self.lossy and math.isclose(stated, guess, rel_tol=0.002)
        exact = stream.duration and not self.lossy and len(self.container.streams) == 1
        if reached < stated - (0.01 if exact else _SLACK) and not guessed:
            raise InputError(
                f"{self.name}: truncated, with {seconds:.2f} of the {stated:.2f} s that its header "
                "claims. Replace the file."
            )
        if self.container.format.name == "ogg":
            _check_last_page(self.file, self.size, self.name)
        elif self.last_byte:
            unread = self.size - self.last_byte
            pictures = any(each.type == "video" for each in self.container.streams)
            if unread > _TAG_BYTES + self.last_byte / 20 and not pictures:
                _warn(
                    self.name,
                    f"{unread} bytes follow its {seconds:.2f} s of audio, and are not read. If "
                    "files were joined end to end, give them one by one.",
                )


def _converted(
    frames: Iterator[Any], name: str, rate: int, layout: Any, origin: float, position: int
) -> Iterator[Samples]:
    """(samples, channels) floats, with silence where the timestamps skip some time."""
    import av

    def floats(frame: Any) -> Iterator[Samples]:
        for each in converter.resample(frame) if converter else ():
            yield np.asarray(each.to_ndarray(), np.float32).reshape(-1, layout.nb_channels)

    converter, form, now = None, None, origin + position / rate
    for frame in frames:
        # Joined files need not agree on these.
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            yield from floats(None)
            # With threads, a forked loader worker hangs when it collects its parent's converter.
            converter = av.AudioResampler("flt", layout, rate, threads=1)
        if _SLACK / 2 < (gap := (frame.time or 0.0) - now) < _LONGEST_GAP:
            yield np.broadcast_to(np.float32(0), (round(gap * rate), layout.nb_channels))
            now += gap
        elif gap < -1 and frame.time is not None:
            _warn(name, "its clock starts again, as in joined files. Convert it to use segments.")
        now += frame.samples / frame.sample_rate
        yield from floats(frame)
    yield from floats(None)


def _trimmed(blocks: Iterator[Samples], left: int, channels: int) -> Iterator[Samples]:
    """FFmpeg misses the end of Ogg Vorbis by up to a block, so give the stated `left` samples."""
    held = []
    for block in blocks:
        held.append(block)
        if not -_VORBIS_BLOCK <= (left := left - len(block)) < 0:
            yield from held
            held = []
    if held:
        yield np.concatenate(held)[:left]
    elif 0 < left <= _VORBIS_BLOCK:
        yield np.zeros((left, channels), np.float32)


@lru_cache(maxsize=16)
def _warn(name: str, fault: str) -> None:
    """Once, though a file is read for each of its segments."""
    logger.warning("%s: %s", name, fault)


class _Unnamed:
    """A file with no name for FFmpeg to take a format from, whose bad seeks fail quietly."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.read, self.tell = file.read, file.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError):
            return -1


def _peek(file: BinaryIO, offset: int, count: int) -> bytes:
    """Read without moving FFmpeg's place in the file."""
    here = file.tell()
    file.seek(offset)
    data = file.read(count)
    file.seek(here)
    return data


def _has_exact_byte_rate(file: BinaryIO) -> bool:
    """FFmpeg seeks in a WAV file by this, which ADPCM rounds and some writers get wrong."""
    fields = _peek(file, 0, 1 << 13).partition(b"fmt ")[2][8:18].ljust(10, b"\1")
    rate, byte_rate, block_bytes = struct.unpack("<IIH", fields)
    return bool(byte_rate == rate * block_bytes)


def _wav_fault(file: BinaryIO, size: int) -> str | None:
    """FFmpeg does not tell the size that a WAV header claims."""
    offset = 12
    while offset < 1 << 24 and len(header := _peek(file, offset, 8)) == 8:
        tag, claimed = struct.unpack("<4sI", header)
        offset += 8
        if tag == b"data" and 0 < claimed < _UNKNOWN_WAV_SIZE and _peek(file, 0, 4) == b"RIFF":
            if claimed > size:  # Not the rest of the file: some writers count the header too.
                return (
                    f"truncated, with {size - offset} of the {claimed} bytes that its header "
                    "claims. Replace the file."
                )
            after = _peek(file, offset + claimed, 5).strip(b"\0")[:4]
            is_chunk = after.startswith((b"ID3", b"_PMX")) or after.strip().isalnum()
            if after == b"RIFF" or (
                size - offset - claimed > _TAG_BYTES and after and not is_chunk
            ):
                return (
                    f"its header covers {claimed} of its {size - offset} bytes. If files were "
                    "joined end to end, give them one by one; otherwise mend the header."
                )
        if tag == b"data" or not tag.strip(b"\0"):
            break
        offset += claimed + claimed % 2
    return None


def _check_last_page(file: BinaryIO, size: int, name: str) -> None:
    """An Ogg file states no length. Its last page is whole, and marked as the last."""
    tail = _peek(file, max(size - (1 << 16), 0), 1 << 16)
    if (start := tail.rfind(b"OggS\0")) < 0:
        return
    page = tail[start:]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise InputError(f"{name}: truncated, in the middle of an Ogg page. Replace the file.")
    if not page[5] & 4:
        _warn(name, "its Ogg stream has no end mark, so it may be cut short. Check the file.")
