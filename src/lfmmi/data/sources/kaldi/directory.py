"""A Kaldi data directory as a `Split`."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.reading import Audio
from lfmmi.data.columns import Lazy, Mapped, Selection
from lfmmi.data.corpus import NO_AUDIO, NO_TRANSCRIPT, Skip, Split
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.recordings import Recordings
from lfmmi.data.sources.kaldi.stored import UNKNOWN, StoredFeatures
from lfmmi.data.sources.kaldi.supervision import Numerators
from lfmmi.errors import InputError
from lfmmi.files.keyed import KeyedFile, Report
from lfmmi.files.missing import path_advice
from lfmmi.files.strings import Strings
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

_FILES = (
    "wav.scp",
    "segments",
    "text",
    "utt2spk",
    "feats.scp",
    "cmvn.scp",
    "utt2num_frames",
    "utt2dur",
)


def find_files(directory: Path, source: str) -> dict[str, Path]:
    """The files of a data directory that `source` reads, by their usual names."""
    if not os.path.isdir(directory):
        wanted = "Give a Kaldi data directory, which holds wav.scp or feats.scp, and text."
        raise InputError(f"{directory}: not a directory. {path_advice(directory, wanted)}")
    unread = {"features": "wav.scp", "audio": "feats.scp"}.get(source)
    # A broken link counts as present, so that it is reported, and not silently done without.
    files = {
        name: directory / name
        for name in _FILES
        if name != unread and os.path.lexists(directory / name)
    }
    if files.keys() & {"wav.scp", "feats.scp"}:
        return files
    if unread is None:
        raise InputError(
            f"{directory}: has neither wav.scp nor feats.scp. Give a Kaldi data directory."
        )
    needed, what = ("wav.scp", "audio") if source == "audio" else ("feats.scp", "stored features")
    raise InputError(
        f"{directory}: has no {needed}, and this model or features.kind reads {what}. "
        "Give a directory that has one."
    )


class _Rows:
    """The utterances of the file that lists them, and why some are left out."""

    def __init__(self, listing: KeyedFile) -> None:
        self.listing = listing
        self.kept = np.ones(len(listing), bool)
        self.skipped: list[Skip] = []

    def drop(self, unwanted: NDArray[np.bool_], reason: str) -> None:
        for row in np.flatnonzero(unwanted & self.kept).tolist():
            self.skipped.append(Skip(self.listing.ids[row], reason, self.listing.where(row)))
        self.kept &= ~unwanted

    def drop_without_speech(self, unwanted: NDArray[np.bool_], reason: str, split: Split) -> None:
        """As `drop`, but keeping their transcripts. `split` has the rows of the listing."""
        for skip, row in zip(
            split.skips_without_speech(unwanted & self.kept, reason),
            np.flatnonzero(unwanted & self.kept).tolist(),
            strict=True,
        ):
            self.skipped.append(skip._replace(where=self.listing.where(row)))
        self.kept &= ~unwanted


def read_split(
    name: str,
    files: Mapping[str, Path],
    options: KaldiOptions,
    numerators: Numerators | None,
    report: Report,
) -> Split:
    """Join the files on their keys. Utterances are sorted by id, whatever the files' order."""
    stored = StoredFeatures(files["feats.scp"], report) if "feats.scp" in files else None
    recordings = None
    if "wav.scp" in files:
        recordings = Recordings(
            files["wav.scp"], files.get("segments"), options.allow_pipes, report
        )
    faulty_rows = []
    if stored is not None:
        rows = _Rows(stored.scp)
    else:
        assert recordings is not None
        rows = _Rows(recordings.utterances)
        faulty_rows = recordings.faulty_rows(report)
    ids = rows.listing.ids
    utt2spk = _read_utt2spk(files.get("utt2spk"), ids, report)
    texts, origins = _transcripts(files.get("text"), rows, utt2spk, report)
    speakers = _speakers(utt2spk, ids)
    split = Split(name, ids, texts, speakers, origins=origins, transcribed="text" in files)
    faulty = np.isin(np.arange(len(ids)), faulty_rows)
    rows.drop_without_speech(faulty, "no usable entry in wav.scp", split)
    if recordings is not None:
        found = recordings.utterances.ids.find_all(ids)
        split = replace(split, audio=Lazy(len(ids), partial(_audio, recordings, ids, found)))
    if numerators is not None:
        graphs, present = numerators.column(ids)
        split = replace(split, numerators=graphs)
        if name == "train":
            rows.drop(~present, f"no {numerators.noun}")
        elif not present.all():
            logger.warning(
                "%s: no %s for %d of %s, which will be decoded, but not scored.",
                name,
                numerators.noun,
                (~present).sum(),
                counted(len(ids), "utterance"),
            )
    if stored is not None:
        split = _with_features(split, stored, files, options.cmvn, rows)
    split = replace(split, stamps=Lazy(len(ids), partial(_stamp, stored, numerators, ids)))
    if not rows.kept.any():
        why = f" {rows.skipped[0].id}: {rows.skipped[0].reason}." if rows.skipped else ""
        raise InputError(
            f"{rows.listing.path}: no utterance can be used.{why} Check that the files are not "
            "empty and that they use the same ids."
        )
    order = ids.argsort()
    skipped = sorted(rows.skipped, key=lambda skip: skip.id)
    split = split.take(order[rows.kept[order]])
    return replace(split, skipped=skipped, directories=[rows.listing.path.parent])


def _transcripts(
    path: Path | None, rows: _Rows, utt2spk: KeyedFile | None, report: Report
) -> tuple[Sequence[str], Sequence[str]]:
    """Each row's text and its `file:line`. An id that either file lacks is skipped."""
    ids = rows.listing.ids
    if path is None:
        blank = Selection([""], np.zeros(len(ids), np.int64))
        return blank, Lazy(len(ids), rows.listing.where)
    text = KeyedFile(path, report, like=ids, rest="transcript")
    found = text.ids.find_all(ids)
    rows.drop(found < 0, NO_TRANSCRIPT)
    unused = np.ones(len(text), bool)
    unused[found[found >= 0]] = False
    reason = "no features" if rows.listing.path.name == "feats.scp" else NO_AUDIO
    for row in np.flatnonzero(unused).tolist():
        key, reference = text.ids[row], _single_spaces(text.rests[row])
        speaker = key if utt2spk is None else utt2spk.get(key) or key
        rows.skipped.append(Skip(key, reason, text.where(row), reference, speaker))
    text.rests.move_to_disk()
    texts = Mapped(_single_spaces, Selection(text.rests, found))
    return texts, Selection(Lazy(len(text), text.where), found)


def _single_spaces(text: str) -> str:
    return " ".join(text.split())


def _read_utt2spk(path: Path | None, ids: Strings, report: Report) -> KeyedFile | None:
    if path is None:
        return None
    utt2spk = KeyedFile(path, report, like=ids, rest="fields")
    if bad := {speaker for speaker in set(utt2spk.rests) if len(speaker.split()) != 1}:
        for row, speaker in enumerate(utt2spk.rests):
            if speaker in bad:
                report(f"{utt2spk.where(row)}: write the utterance and one speaker.")
    return utt2spk


def _speakers(utt2spk: KeyedFile | None, ids: Strings) -> Strings:
    """An utterance with no speaker is its own, as is Kaldi's custom."""
    if utt2spk is None:
        return ids
    found = utt2spk.ids.find_all(ids)
    if np.array_equal(found, np.arange(len(utt2spk))):
        return utt2spk.rests
    if len(missing := np.flatnonzero(found < 0)):
        logger.warning(
            "%s lacks %s, such as %s; each is taken for a speaker of its own.",
            utt2spk.path,
            counted(len(missing), "utterance"),
            ids[missing[0]],
        )
    speakers = [*utt2spk.rests, None]  # Row -1, not found, picks None.
    return Strings(speakers[row] or key for key, row in zip(ids, found.tolist(), strict=True))


def _audio(recordings: Recordings, ids: Strings, found: NDArray[np.int64], row: int) -> Audio:
    if found[row] < 0:
        raise InputError(
            f"{recordings.utterances.path}: {ids[row]} is missing, though it is in feats.scp. "
            "Pass features.kind=fbank to skip it."
        )
    return recordings.audio(found.item(row))


def _stamp(
    stored: StoredFeatures | None, numerators: Numerators | None, ids: Strings, row: int
) -> str:
    of_features = "" if stored is None else stored.stamp(row)
    of_numerator = "" if numerators is None else numerators.stamp(ids[row])
    return f"{of_features} {of_numerator}"


def _with_features(
    split: Split, stored: StoredFeatures, files: Mapping[str, Path], cmvn: str, rows: _Rows
) -> Split:
    if cmvn != "none" and "cmvn.scp" in files:
        covered = stored.normalize(files["cmvn.scp"], split.speakers, cmvn == "mean_variance")
        rows.drop_without_speech(~covered, "its speaker is not in cmvn.scp", split)
        split = replace(split, normalized=cmvn)
    lengths = stored.lengths(rows.kept, files.get("utt2num_frames"), files.get("utt2dur"))
    rows.drop_without_speech(lengths == UNKNOWN, "unreadable features", split)
    return replace(split, features=Lazy(len(split), stored.matrix), num_frames=lengths)
