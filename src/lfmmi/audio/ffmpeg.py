"""Decoding any audio or video file with FFmpeg, through PyAV, and noticing what is missing.

FFmpeg plays whatever it can and says nothing of the rest, so what it gave is checked against
what the file claims. Audio that is certainly lost is an error; a doubt is a warning.
"""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from lfmmi.audio import headers
from lfmmi.audio.formats import HEAD_BYTES, open_arguments
from lfmmi.audio.plain_wav import plain_wav_blocks
from lfmmi.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, Samples
from lfmmi.errors import InputError

logger = logging.getLogger(__name__)

# Kaldi's allowance for a segment that ends after its recording.
MAX_OVERSHOOT_SECONDS = 0.5
_SEEK_LEAD_SECONDS = 0.5  # A lossy frame borrows from earlier ones, so a seek must land early.
_SLACK_SECONDS = 0.2  # Lossy codecs pad and trim their ends, and containers round their times.
_MAX_GAP_SECONDS = 600  # A longer jump in the timestamps is a new clock, not a pause.
_MAX_LOST_SECONDS = 0.5  # A recording may begin and end within a packet.
_VORBIS_BLOCK = 2048


def decode_blocks(
    file: BinaryIO, name: str, start: float = 0.0, end: float | None = None, *, piped: bool = False
) -> Iterator[tuple[Samples, int]]:
    """Yield at least one (samples, channels) block from `start` to `end` seconds, with the rate.

    Args:
        name: for messages. If the file is raw audio, its suffix gives the format.
        piped: a program wrote the file as it went, so its header may be a guess.
    """
    if (blocks := plain_wav_blocks(file, start, end)) is not None:
        yield from blocks
        return
    import av

    arguments = open_arguments(name, headers.peek(file, 0, HEAD_BYTES))
    try:
        with av.open(_Unnamed(file), "r", **arguments) as container:
            yield from _Decoder(container, file, name, piped).blocks(start, end)
    except InputError:
        raise
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"{name}: not readable as audio ({reason}). Replace it, or convert it to WAV or FLAC."
        ) from None


def _default_track(container: Any, name: str) -> Any:
    """The audio stream that the ffmpeg command takes: a default one, with the most channels."""
    from av.stream import Disposition

    def rank(track: Any) -> tuple[bool, int]:
        channels = track.codec_context.layout.nb_channels if track.codec_context else 0
        return Disposition.default in track.disposition, channels

    tracks = list(container.streams.audio)
    track = max(tracks, key=rank, default=None)
    if track is None or not track.codec_context:
        raise InputError(f"{name}: not readable as audio (it has no sound). Replace it.")
    if len(tracks) > 1:
        number = tracks.index(track) + 1
        _log_once(
            logging.INFO, name, f"reading audio track {number} of {len(tracks)}, the default."
        )
    return track


class _Decoder:
    """One pass over the default audio track. Times are a player's, from the start of the file."""

    def __init__(self, container: Any, file: BinaryIO, name: str, piped: bool) -> None:
        self.container, self.file, self.name = container, file, name
        self.stream = _default_track(container, name)
        here, self.size = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(here)
        decoder = self.stream.codec_context
        decoder.thread_count = 1  # As for the converter, in `_converted`.
        self.lossy = decoder.codec.lossy
        if not self.lossy:
            decoder.options = {"err_detect": "crccheck+explode"}
        if (container.format.name, decoder.name) == ("caf", "alac"):
            # FFmpeg would trim padding from the last frame, though ALAC's has none.
            decoder.options["flags2"] = "+skip_manual"
        self.damaged = False
        self.decoded_seconds, self.decoded_bytes, self.failed_bytes = 0.0, 0, 0
        self.first_byte, self.last_byte, self.last_time = self.size, 0, 0.0
        self.can_seek = container.format.name != "wav" or headers.wav_has_exact_byte_rate(file)
        # FFmpeg reads the header of a big-endian WAV file, but takes its samples for little-endian.
        codec = re.fullmatch(r"pcm_[sf](\d+)le", decoder.name)
        self.swapped_bytes = (
            int(codec[1]) // 8 if codec and headers.peek(file, 0, 4) == b"RIFX" else 0
        )
        if container.format.name == "wav" and (fault := headers.wav_size_fault(file, self.size)):
            if not piped:
                raise InputError(f"{name}: {fault}")
            _warn(name, fault)

    def blocks(self, start: float, end: float | None) -> Iterator[tuple[Samples, int]]:
        frames = self._frames()
        head = next(frames, None)
        source = self.stream.codec_context if head is None else head
        rate, layout = source.sample_rate, source.layout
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
            if start > 2 * _SEEK_LEAD_SECONDS and head.time is not None and self.can_seek:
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

        early = _SEEK_LEAD_SECONDS
        while True:
            time = max(start - early, 0.0)
            early *= 8
            try:
                # Before the origin is a codec's warm-up, which the first frame needs.
                target = int((origin + (time or -_SEEK_LEAD_SECONDS)) / self.stream.time_base)
                self.container.seek(target if time else min(target, 0), stream=self.stream)
            except (av.FFmpegError, OverflowError):
                if time:
                    continue
                self.container.seek(0)
            self.decoded_seconds, self.decoded_bytes, self.failed_bytes = 0.0, 0, 0
            frames = self._frames()
            head = next(frames, None)
            if head is not None and head.time is not None and head.time - origin <= start:
                if self.container.format.name == "mpeg":
                    # A seek in MPEG-PS lands within a frame. That frame fails, and the next few
                    # have wrong times, so the time is read from one near the start.
                    while head.time - origin < start - _SLACK_SECONDS:
                        if (later := next(frames, None)) is None or later.time is None:
                            break
                        head = later
                    self.damaged = False
                return chain([head], frames), round((head.time - origin) * rate)
            if not time:
                return chain([head] if head else [], frames), 0

    def _packets(self) -> Iterator[Any]:
        # If a stream began partway, PyAV fails to flush it, once the others have all ended.
        with suppress(IndexError):
            yield from self.container.demux()

    def _frames(self) -> Iterator[Any]:
        import av

        for packet in self._packets():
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
                frames = packet.decode()
            except av.InvalidDataError:
                if self.lossy:  # As a player does, at the tags between joined MP3s for one.
                    self.damaged = True
                    self.failed_bytes += packet.size
                elif packet.size >= 8:  # Less is the odd byte after the last whole sample.
                    raise
            else:
                self.decoded_bytes += packet.size
                self.decoded_seconds += sum(frame.samples / frame.sample_rate for frame in frames)
                yield from frames

    def _check_codec(self, seconds: float) -> None:
        """An MPEG stream's audio packets hold nothing else, so those that failed were sound."""
        if self.container.format.name not in ("mpeg", "mpegts") or not self.decoded_bytes:
            return
        # A dropout has been filled with silence, and so is part of `seconds`.
        held = self.decoded_seconds * (1 + self.failed_bytes / self.decoded_bytes)
        if self.failed_bytes and held > seconds + _MAX_LOST_SECONDS:
            raise InputError(
                f"{self.name}: only {seconds:.2f} s can be decoded. The rest is in another codec, "
                "or damaged. Split the file where it changes, and give the parts one by one."
            )

    def _check_end(self, seconds: float, origin: float) -> None:
        self._check_codec(seconds)
        stream, stated, reached = self.stream, 0.0, seconds
        if stream.duration:
            stated = float(stream.duration * stream.time_base)
        elif self.container.duration:
            stated, reached = self.container.duration / 1e6, max(origin + seconds, self.last_time)
        # With no length in the header, FFmpeg divides the size by the first frames' bit rate.
        guess = (self.size - self.first_byte) * 8 / (stream.codec_context.bit_rate or math.inf)
        guessed = self.lossy and math.isclose(stated, guess, rel_tol=0.002)
        exact = stream.duration and not self.lossy and len(self.container.streams) == 1
        if reached < stated - (0.01 if exact else _SLACK_SECONDS) and not guessed:
            raise InputError(
                f"{self.name}: truncated, with {seconds:.2f} of the {stated:.2f} s that its header "
                "claims. Replace the file."
            )
        if self.container.format.name == "ogg":
            self._check_last_page()
        elif self.last_byte:
            unread = self.size - self.last_byte
            pictures = any(other.type == "video" for other in self.container.streams)
            if unread > headers.MAX_TAG_BYTES + self.last_byte / 20 and not pictures:
                _warn(
                    self.name,
                    f"{unread} bytes follow its {seconds:.2f} s of audio, and are not read. If "
                    "files were joined end to end, give them one by one.",
                )

    def _check_last_page(self) -> None:
        if (page := headers.last_ogg_page(self.file, self.size)) is None:
            return
        if not headers.is_whole_ogg_page(page):
            raise InputError(
                f"{self.name}: truncated, in the middle of an Ogg page. Replace the file."
            )
        if not headers.ends_ogg_stream(page):
            _warn(self.name, "its Ogg stream has no end mark, so it may be cut short. Check it.")


def _converted(
    frames: Iterator[Any], name: str, rate: int, layout: Any, origin: float, position: int
) -> Iterator[Samples]:
    """(samples, channels) floats, with silence where the timestamps skip some time."""
    import av

    def floats(frame: Any) -> Iterator[Samples]:
        """Convert a frame. None flushes the converter."""
        if converter is None:
            return
        for converted in converter.resample(frame):
            yield np.asarray(converted.to_ndarray(), np.float32).reshape(-1, layout.nb_channels)

    converter, form, now = None, None, origin + position / rate
    for frame in frames:
        # Joined files need not agree on these.
        frame_form = frame.format.name, frame.layout.name, frame.sample_rate
        if frame_form != form:
            form = frame_form
            yield from floats(None)
            # With threads, a forked loader worker hangs when it collects its parent's converter.
            converter = av.AudioResampler("flt", layout, rate, threads=1)
        if _SLACK_SECONDS / 2 < (gap := (frame.time or 0.0) - now) < _MAX_GAP_SECONDS:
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


def _warn(name: str, fault: str) -> None:
    _log_once(logging.WARNING, name, fault)


@lru_cache(maxsize=16)
def _log_once(level: int, name: str, message: str) -> None:
    """A file is read for each of its segments, and should not be reported each time."""
    logger.log(level, "%s: %s", name, message)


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
