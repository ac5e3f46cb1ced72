"""The stored features of a data directory: `feats.scp`, their lengths and `cmvn.scp`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.reading import file_stamp
from lfmmi.data.inputs.cmvn import apply_cmvn
from lfmmi.errors import InputError
from lfmmi.files.keyed import KeyedFile, Report
from lfmmi.files.matrix import Matrix, count_rows, read_matrix, skim_rows
from lfmmi.files.scp import Location, ScpFile
from lfmmi.support.progress import progress

UNKNOWN = -1
_BLOCK = 1 << 14
_MAX_FRAMES = 2**31
_FRAME_SHIFT = 0.01
# Kaldi drops the frames whose window would pass the end of the audio.
_FRAMES_LOST_AT_EDGES = 3
_DURATIONS_CHECKED = 16


class StoredFeatures:
    """Each utterance's matrix, by its row in `scp`."""

    def __init__(self, feats_scp: Path, report: Report) -> None:
        self.scp = ScpFile(feats_scp, report)
        self._report = report
        self._cmvn: tuple[ScpFile, NDArray[np.int64], bool] | None = None

    def normalize(
        self, cmvn_scp: Path, speakers: Sequence[str], variance: bool
    ) -> NDArray[np.bool_]:
        """Apply each row's speaker's statistics, or else its own. Return which rows have some."""
        stats = ScpFile(cmvn_scp, self._report)
        rows = stats.ids.find_all(speakers)
        if (rows < 0).any():
            rows = np.where(rows < 0, stats.ids.find_all(self.scp.ids), rows)
        self._cmvn = stats, rows, variance
        return rows >= 0

    def matrix(self, row: int) -> Matrix:
        matrix = read_matrix(self.scp.location(row))
        if self._cmvn is None or not matrix.size:
            return matrix
        stats, rows, variance = self._cmvn
        location = stats.location(rows.item(row))
        return apply_cmvn(matrix, read_matrix(location, np.float64), variance, location.where)

    def stamp(self, row: int) -> str:
        """A cheap text that changes whenever the row's matrix does."""
        stamp = location_stamp(self.scp.location(row))
        if self._cmvn is not None:
            stats, rows, variance = self._cmvn
            stamp += f" {location_stamp(stats.location(rows.item(row)))} {variance}"
        return stamp

    def lengths(
        self, wanted: NDArray[np.bool_], utt2num_frames: Path | None, utt2dur: Path | None
    ) -> NDArray[np.int64]:
        """The frames of each wanted row, from the cheapest source; UNKNOWN if unreadable."""
        lengths = np.full(len(self.scp), UNKNOWN)
        if utt2num_frames is not None:
            lengths = self._listed(utt2num_frames, 1.0)
        elif utt2dur is not None:
            # Durations give lengths only at the usual frame rate, which a few matrices confirm.
            estimates = self._listed(utt2dur, 1 / _FRAME_SHIFT)
            known = np.flatnonzero(wanted & (estimates != UNKNOWN))
            sample = known[:: len(known) // _DURATIONS_CHECKED + 1]
            excess = estimates[sample] - self._from_headers(sample, lambda problem: None)
            if ((excess >= 0) & (excess <= _FRAMES_LOST_AT_EDGES)).all():
                lengths = estimates
        missing = np.flatnonzero(wanted & (lengths == UNKNOWN))
        lengths[missing] = self._from_headers(missing, self._report)
        return lengths

    def _listed(self, path: Path, frames_per_unit: float) -> NDArray[np.int64]:
        listed = KeyedFile(path, self._report, like=self.scp.ids)
        frames = np.fromiter(map(_number, listed.rests), np.float64, len(listed))
        bad = ~((frames >= 0) & (frames < _MAX_FRAMES / frames_per_unit))
        for row in np.flatnonzero(bad).tolist():
            self._report(
                f"{listed.where(row)}: {listed.rests[row][:40]!r} is not a length. "
                "Write the utterance and one number, or remove the file."
            )
        frames[bad] = 0
        frames = np.where(bad, UNKNOWN, np.round(frames * frames_per_unit))
        return np.append(frames, UNKNOWN).astype(np.int64)[listed.ids.find_all(self.scp.ids)]

    def _from_headers(self, rows: NDArray[np.intp], report: Report) -> NDArray[np.int64]:
        lengths = np.full(len(rows), UNKNOWN)
        with progress(f"Lengths of {self.scp.path}", len(rows), "utterances") as advance:
            for first in range(0, len(rows), _BLOCK):
                block = slice(first, first + _BLOCK)
                lengths[block] = self._skim(rows[block].tolist())
                advance(int((lengths[block] >= 0).sum()))
            for place in np.flatnonzero(lengths < 0).tolist():
                try:
                    lengths[place] = count_rows(self.scp.location(rows.item(place)))
                except InputError as error:
                    report(str(error))
                advance(1)
        return lengths

    def _skim(self, rows: list[int]) -> list[int]:
        """The lengths of plain entries, opening each archive once. The others are negative."""
        entries = (self.scp.rests[row].rpartition(":") for row in rows)
        lengths: list[int] = []
        for name, group in groupby(entries, itemgetter(0)):
            lengths += skim_rows(self.scp.resolve(name), [entry[2] for entry in group])
        return lengths


def location_stamp(location: Location) -> str:
    return f"{file_stamp(location.path)} {location.offset} {location.rows} {location.columns}"


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
