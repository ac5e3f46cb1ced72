"""The audio of a data directory: `wav.scp`, and `segments` if there is one."""

from __future__ import annotations

import math
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from lfmmi.audio.reading import PIPE_REFUSAL, Audio, AudioFile, AudioPipe
from lfmmi.errors import InputError
from lfmmi.files.keyed import KeyedFile, Report
from lfmmi.files.scp import is_pipe, resolve_path
from lfmmi.files.text import read_lines

# A word of a command that the shell takes literally, and that looks like a relative path.
_RELATIVE_PATH = re.compile(r"(?<!\S)[\w.+-]+[./][\w./+-]+(?=[\s|]|$)")
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")


def audio_is_available(wav_scp: Path, allow_pipes: bool) -> bool:
    """Whether the first recording is a file that is there, or a command that may be run."""
    with suppress(InputError):
        for _, line in read_lines(wav_scp):
            entry = line.split(maxsplit=1)[-1]
            return allow_pipes if is_pipe(entry) else os.path.isfile(resolve_path(entry, wav_scp))
    return False


class Recordings:
    """Each utterance's audio, by its row in `utterances`."""

    def __init__(
        self, wav_scp: Path, segments: Path | None, allow_pipes: bool, report: Report
    ) -> None:
        self._wav = KeyedFile(wav_scp, report)
        self.utterances = (
            self._wav if segments is None else KeyedFile(segments, report, rest="fields")
        )
        self._allow_pipes = allow_pipes
        self._working_dir = os.getcwd()

    def faulty_rows(self, report: Report) -> list[int]:
        """Report each line that cannot be used, and return the utterances that depend on one."""
        faulty = set()
        for row, entry in enumerate(self._wav.rests):
            if problem := self._entry_problem(row, entry):
                report(problem)
                faulty.add(row)
        if self.utterances is self._wav:
            return sorted(faulty)
        usable = {key: row not in faulty for row, key in enumerate(self._wav.ids)}
        rows = []
        for row in range(len(self.utterances)):
            try:
                if not usable.get(self._segment(row)[0]):
                    rows.append(row)
            except InputError as error:
                report(str(error))
                rows.append(row)
        return rows

    def audio(self, row: int) -> Audio:
        if self.utterances is self._wav:
            return self._recording(row, 0.0, None, None)
        recording, start, end, channel = self._segment(row)
        if (found := self._wav.ids.find(recording)) < 0:
            raise InputError(
                f"{self.utterances.where(row)}: the recording {recording} is not in "
                f"{self._wav.path}. Add it, or remove the segment."
            )
        return self._recording(found, start, end, channel)

    def _recording(self, row: int, start: float, end: float | None, channel: int | None) -> Audio:
        entry = self._wav.rests[row]
        if problem := self._entry_problem(row, entry):
            raise InputError(problem)
        key = self._wav.ids[row]
        if is_pipe(entry):
            return AudioPipe(
                _RELATIVE_PATH.sub(self._relocate, entry[:-1].strip()), start, end, channel, key
            )
        return AudioFile(self._resolve(entry), start, end, channel, key)

    def _entry_problem(self, row: int, entry: str) -> str | None:
        if not entry:
            return f"{self._wav.where(row)}: no file follows the key. Add one, or remove the line."
        if is_pipe(entry) and not self._allow_pipes:
            return f"{self._wav.where(row)}: {PIPE_REFUSAL}"
        if _IN_ARCHIVE.search(entry):
            return (
                f"{self._wav.where(row)}: audio inside an archive is not read directly. Write "
                f"'wav-copy {entry} - |' and pass data.allow_pipes=true."
            )
        return None

    def _resolve(self, name: str) -> str:
        return resolve_path(name, self._wav.path, self._working_dir)

    def _relocate(self, word: re.Match[str]) -> str:
        """A relative path in a command is resolved as one in any other entry is."""
        path = self._resolve(word[0])
        return shlex.quote(path) if os.path.isfile(path) else word[0]

    def _segment(self, row: int) -> tuple[str, float, float | None, int | None]:
        try:
            recording, first, last, *rest = self.utterances.rests[row].split()
            start, end = float(first), float(last)
            channel = int(rest.pop()) if rest else None
            # An end of -1 is the end of the recording.
            if not (0 <= start < math.inf and (start <= end < math.inf or end == -1)):
                raise ValueError
            if rest or (channel is not None and channel < 0):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{self.utterances.where(row)}: not a segment. Write 'utterance recording start "
                "end [channel]', in seconds, with the end after the start or -1."
            ) from None
        return recording, start, None if end == -1 else end, channel
