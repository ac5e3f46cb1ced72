"""What every source of data is read into."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lfmmi.audio.reading import Audio
from lfmmi.data.columns import Mapped, Selection
from lfmmi.errors import InputError
from lfmmi.files.strings import Strings
from lfmmi.graphs.graph import Graph
from lfmmi.text.words import Compounds

logger = logging.getLogger(__name__)

NO_AUDIO = "no audio"
NO_TRANSCRIPT = "no transcript"

COLUMNS = (
    "ids",
    "texts",
    "speakers",
    "origins",
    "transcript_files",
    "audio",
    "features",
    "numerators",
    "stamps",
    "frame_weights",
    "model_labelled",
)
_ARRAYS = ("num_frames", "weights", "sets")


class Skip(NamedTuple):
    """An utterance that was left out.

    Attributes:
        reason: a short fixed phrase, by which skips are counted.
        where: its `file:line`.
        reference, speaker: set if it has a transcript but no speech to decode. In a test set,
            its words are deletions.
    """

    id: str
    reason: str
    where: str = ""
    reference: str | None = None
    speaker: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Utterances as parallel columns. The heavy columns read from disk only when indexed.

    Plain text has neither `audio` nor `features`.

    Attributes:
        texts: transcripts, with single spaces.
        transcribed: False if the corpus has none, so that every text is empty.
        features: stored (frames, dims) matrices.
        num_frames: (utterances,) their lengths, for batching. If a matrix's length differs,
            the matrix is believed.
        normalized: "mean" or "mean_variance" if the corpus has normalised them, as by `cmvn.scp`.
        extracted: whether `features` are already the model's input, as a chunk's are.
        numerators: imported graphs, which take the place of compiled transcripts.
        stamps: for `features` and `numerators` that are read from files, a cheap text that
            changes whenever they do.
        frame_weights: (output frames,) for each chunk.
        origins: the `file:line` of each transcript, for messages.
        weights: (utterances,) how often an epoch sees each, on average. None for once.
        sets: (utterances,) the number of the set that each is from, if several were joined.
        transcript_files: the path of each transcript, if each is a file of its own.
        model_labelled: whether each text is the model's own, if the split has unlabeled audio.
        directories: the Kaldi data directories that it was read from, which may say more about
            its speakers.
    """

    name: str
    ids: Sequence[str]
    texts: Sequence[str]
    speakers: Sequence[str]
    audio: Sequence[Audio] | None = None
    features: Sequence[NDArray[np.float32]] | None = None
    num_frames: NDArray[np.int64] | None = None
    normalized: str = ""
    extracted: bool = False
    numerators: Sequence[Graph] | None = None
    frame_weights: Sequence[NDArray[np.float32]] | None = None
    origins: Sequence[str] | None = None
    skipped: Sequence[Skip] = ()
    transcribed: bool = True
    stamps: Sequence[str] | None = None
    transcript_files: Sequence[str] | None = None
    weights: NDArray[np.float64] | None = None
    model_labelled: Sequence[bool] | None = None
    directories: Sequence[Path] = ()
    sets: NDArray[np.int64] | None = None

    def __post_init__(self) -> None:
        for name in (*COLUMNS, *_ARRAYS):
            column = getattr(self, name)
            if column is not None and len(column) != len(self):
                raise InputError(f"{self.name}: {len(self)} ids, but {len(column)} {name}.")
        if self.features is not None and self.num_frames is None:
            raise InputError(f"{self.name}: stored features need num_frames, for batching.")

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Split({self.name!r}, utterances={len(self)}, skipped={len(self.skipped)})"

    @property
    def is_text(self) -> bool:
        return self.audio is None and self.features is None

    def origin(self, row: int) -> str:
        return self.name if self.origins is None else self.origins[row]

    def utterance_error(self, row: int, error: object) -> InputError:
        """An error that names the utterance."""
        return InputError(f"{self.origin(row)}: utterance {self.ids[row]}: {error}")

    def take(self, rows: ArrayLike, name: str | None = None) -> Split:
        """Those utterances, uncopied. Under a new name it is a new split, with nothing skipped."""
        picked = np.asarray(rows, np.int64)
        changes: dict[str, Any] = {} if name is None else {"name": name, "skipped": ()}
        for key in COLUMNS:
            if (column := getattr(self, key)) is not None:
                changes[key] = Selection(column, picked)
        for key in _ARRAYS:
            if (array := getattr(self, key)) is not None:
                changes[key] = array[picked]
        return replace(self, **changes)

    def skips(self, unwanted: NDArray[np.bool_], reason: str) -> list[Skip]:
        rows = np.flatnonzero(unwanted).tolist()
        return [Skip(self.ids[row], reason, self.origin(row)) for row in rows]

    def skips_without_speech(self, unwanted: NDArray[np.bool_], reason: str) -> list[Skip]:
        """Skips that keep their transcripts, which a test set counts as deletions."""
        if not self.transcribed:
            return self.skips(unwanted, reason)
        return [
            Skip(self.ids[row], reason, self.origin(row), self.texts[row], self.speakers[row])
            for row in np.flatnonzero(unwanted).tolist()
        ]

    def without(self, unwanted: NDArray[np.bool_], reason: str) -> Split:
        """The same split with those utterances skipped."""
        if not unwanted.any():
            return self
        skipped = [*self.skipped, *self.skips(unwanted, reason)]
        return replace(self.take(np.flatnonzero(~unwanted)), skipped=skipped)

    def without_duplicates(self, problems: Problems) -> Split:
        """Report each id that an earlier utterance has too, and leave it out."""
        repeats = Strings(self.ids).repeats()
        for row, first in repeats:
            problems.error(duplicate_id(self.ids[row], self.origin(row), self.origin(first)))
        if not repeats:
            return self
        return self.take(np.delete(np.arange(len(self)), [row for row, _ in repeats]))

    def map_texts(self, function: Callable[[str], str], *, now: bool = False) -> Split:
        """Change every transcript, as it is read or `now`, those of skipped utterances too."""
        texts = Strings(map(function, self.texts)) if now else Mapped(function, self.texts)
        skipped = [
            skip if skip.reference is None else skip._replace(reference=function(skip.reference))
            for skip in self.skipped
        ]
        return replace(self, texts=texts, skipped=skipped)


@dataclass(frozen=True, eq=False)
class Corpus:
    """The splits that were asked for, and what the corpus brings of its own.

    Attributes:
        unlabeled: audio for the model to label. It has no texts, and is not one of `splits()`.
        missing_files: for a "lexicon" or "word_lm" that the corpus should have and lacks, where
            to get it. It is said only to a run that needs the file.
    """

    train: Split | None = None
    val: Split | None = None
    tests: dict[str, Split] = field(default_factory=dict)
    lexicon: Path | None = None
    word_lm: Path | None = None
    denominator: Graph | None = None
    num_classes: int | None = None
    unlabeled: Split | None = None
    missing_files: Mapping[str, str] = field(default_factory=dict)

    def splits(self) -> dict[str, Split]:
        """Those that are present, by name: "train", "val", then the test sets."""
        named = {"train": self.train, "val": self.val, **self.tests}
        return {name: split for name, split in named.items() if split is not None}

    def with_splits(self, splits: Mapping[str, Split]) -> Corpus:
        """The same corpus with these splits, named as `splits()` names them."""
        tests = dict(splits)
        train, val = tests.pop("train", None), tests.pop("val", None)
        return replace(self, train=train, val=val, tests=tests)

    def with_compounds(self, compounds: Compounds) -> Corpus:
        """The same corpus, with the parts of each compound word joined in its transcripts."""
        if not compounds.words:
            return self
        splits = self.splits().items()
        return self.with_splits({name: split.map_texts(compounds.join) for name, split in splits})


class Problems:
    """Where loaders send errors: training stops at the first, and `lfmmi check` wants them all."""

    def __init__(self, collect: bool = False) -> None:
        self.collect = collect
        self.errors: list[str] = []

    def error(self, message: str) -> None:
        if not self.collect:
            raise InputError(message) from None
        self.errors.append(message)


def duplicate_id(key: str, where: str, first: str) -> str:
    return f"{where}: duplicate id {key}, first at {first}. Remove or rename one of them."


def without_spaces(name: str) -> str:
    """A space or a control character would end an id in Kaldi's formats, such as `hyp.txt`."""
    if name.isprintable():
        return name.replace(" ", "_")
    return "".join(letter if letter.isprintable() and letter != " " else "_" for letter in name)


def log_skips(name: str, skips: Iterable[Skip]) -> None:
    by_reason = defaultdict(list)
    for skip in skips:
        by_reason[skip.reason].append(skip.id)
    for reason, ids in by_reason.items():
        more = ", ... (`lfmmi check` lists them all)" if len(ids) > 10 else ""
        logger.warning(
            "%s: skipped %d, %s: %s%s", name, len(ids), reason, ", ".join(ids[:10]), more
        )
