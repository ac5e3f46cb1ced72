"""What one pass of a model over a data set leaves behind.

The file is JSON lines: the header, a line for each utterance that was left out, then the records.
"""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from lfmmi.errors import InputError, check_format
from lfmmi.evaluation.examples import Example
from lfmmi.evaluation.migrations import migrated_header
from lfmmi.files.atomic import atomic_path
from lfmmi.files.text import StrPath, read_lines
from lfmmi.text.words import split_words

RECORDS_FILE = "records.jsonl"

_FORMAT = "lfmmi-records"
_VERSION = 2


@dataclass
class Record:
    """One utterance's result.

    Attributes:
        hypothesis: None if the model does not decode.
        log_prob: in nats, without regularisers; for a chain model Kaldi's, with the leak. None if
            the transcript is impossible or has an OOV word, which is what `-inf` and NaN become.
        exact_log_prob: the term behind the perplexities, without the leak. By default `log_prob`.
        frames: output frames, or tokens and the end symbol for a language model.
        tokens: without the end symbol. None if a transcript has several spellings.
        unknown_tokens: tokens that were scored as the unknown one; words if `tokens` is None.
        confidences: one for each word of the hypothesis, if the search gives them.
        oracle_errors: the fewest word errors of any path in the lattice, if that was kept.
        oov_words: the reference's words that the decoder cannot produce; None if not known.
        no_audio: why there was nothing to decode, in which case its words are deletions.
    """

    id: str
    reference: str
    hypothesis: str | None = None
    speaker: str | None = None
    log_prob: float | None = None
    exact_log_prob: float | None = None
    frames: int = 0
    tokens: int | None = None
    unknown_tokens: int = 0
    seconds: float | None = None
    confidences: list[float] = field(default_factory=list)
    oracle_errors: int | None = None
    oov_words: list | None = None
    no_audio: str | None = None

    def __post_init__(self) -> None:
        valid = all(
            isinstance(value, int | float) and 0 <= value <= 1 for value in self.confidences
        )
        if not valid or len(self.confidences) not in (0, len((self.hypothesis or "").split())):
            raise InputError(
                f"{self.id}: expected a confidence from 0 to 1 for each word, or none."
            )
        if not all(isinstance(word, str) for word in self.oov_words or ()):
            raise InputError(f"{self.id}: expected a list of words in oov_words.")
        exact = self.log_prob if self.exact_log_prob is None else self.exact_log_prob
        if self.log_prob is not None and exact is not None and math.isfinite(self.log_prob + exact):
            self.log_prob, self.exact_log_prob = float(self.log_prob), float(exact)
        else:
            self.log_prob = self.exact_log_prob = None

    @property
    def words(self) -> int:
        return len(split_words(self.reference))


@dataclass
class Header:
    """What the records are of.

    Attributes:
        model: the model's kind, or None for hypotheses that came from a text file.
        no_perplexity: why the log-probabilities give no perplexity, if they do not.
        skipped: the reason for each utterance that has no record, by id.
        diagnostics: Kaldi's lines, for a chain model.
        settings: plain values that the report shows, such as the decoder's.
        takes_audio: False for a language model, whose log-probability is of the text alone.
        speaker_groups: for each `spk2*` file, each speaker's group, as in {"gender": {"ann": "f"}}.
        adapted_speakers: those that the model was adapted to, or None if that was not asked for.
    """

    model: str | None
    checkpoint: str = ""
    data: str = "test"
    units: str | None = None
    no_perplexity: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    diagnostics: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    takes_audio: bool = True
    speaker_groups: dict[str, dict[str, str]] = field(default_factory=dict)
    adapted_speakers: list | None = None

    def __post_init__(self) -> None:
        for groups in self.speaker_groups.values():
            if not isinstance(groups, dict) or not all(isinstance(g, str) for g in groups.values()):
                raise InputError("expected each speaker's group in speaker_groups.")


@dataclass
class Result:
    """One model on one data set. Records are put in order of id, so batching leaves no trace."""

    header: Header
    records: list[Record]
    examples: list[Example] = field(default_factory=list)
    clips: dict[str, bytes] = field(default_factory=dict)  # The worst utterances as MP3, by id.

    def __post_init__(self) -> None:
        self.records = sorted(self.records, key=lambda record: record.id)
        for first, second in zip(self.records, self.records[1:], strict=False):
            if first.id == second.id:
                raise InputError(f"{first.id} has two records in {self.header.data}. Remove one.")

    @property
    def is_transcribed(self) -> bool:
        """False for audio that came with no transcripts. An empty one has a log-probability."""
        if self.header.model is None or not self.records:
            return True
        return any(
            record.reference or record.log_prob is not None or record.no_audio is not None
            for record in self.records
        )


def write_records(result: Result, path: StrPath, files: Sequence[str] = ()) -> None:
    """`files` are the names of the others in its folder that belong to this result."""
    header = asdict(result.header)
    skipped = header.pop("skipped")
    count = len(skipped) + len(result.records)
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        for entry in (
            {"format": _FORMAT, "version": _VERSION, "lines": count, **header, "files": files},
            *({"id": key, "skipped": reason} for key, reason in skipped.items()),
            *({**vars(record), "words": record.words} for record in result.records),
        ):
            file.write(json.dumps(entry, ensure_ascii=False) + "\n")


def read_records(path: StrPath) -> Result:
    entries = ((f"{path}:{n}", _parse(f"{path}:{n}", line)) for n, line in read_lines(path))
    where, first = next(entries, (str(path), {}))
    if first.get("format") != _FORMAT or not isinstance(first.get("version"), int):
        raise InputError(f"{path}: not a file of records. Give an evaluation's {RECORDS_FILE}.")
    check_format(path, first["version"], _VERSION)
    header: Header = _build(Header, migrated_header(first, Path(path).parent), where)
    records = []
    for where, entry in entries:
        if isinstance(entry.get("skipped"), str):
            header.skipped[str(entry.get("id"))] = entry["skipped"]
        else:
            records.append(_build(Record, entry, where))
    if (found := len(records) + len(header.skipped)) != first.get("lines"):
        raise InputError(
            f"{path}: the header promises {first.get('lines')} lines after it, and there are "
            f'{found}. Evaluate again or, if you chose a subset, correct the header\'s "lines".'
        )
    return Result(header, records)


def read_first_line(path: StrPath) -> dict[str, Any] | None:
    """The header in today's form, or None unless this is a file of records of any version."""
    if os.path.isfile(path):
        with suppress(InputError):
            for _, line in read_lines(path):
                first = _parse(str(path), line)
                if first.get("format") != _FORMAT:
                    return None
                return migrated_header(first, Path(path).parent)
    return None


def _parse(where: str, line: str) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        raise InputError(f"{where}: not a JSON object. Give an evaluation's whole {RECORDS_FILE}.")
    return entry


def _build(cls: type, entry: dict[str, Any], where: str) -> Any:
    """Make a dataclass from the fields of `entry` that it has, checking their types."""
    values = {}
    for spec in fields(cls):
        if spec.name in entry:
            value = values[spec.name] = entry[spec.name]
            kind: Any = getattr(spec.type, "__origin__", spec.type)
            if isinstance(0.0, kind):
                kind |= int  # JSON does not tell 1.0 from 1.
            if not isinstance(value, kind):
                raise InputError(f"{where}: {spec.name} cannot be {value!r}. Evaluate again.")
    try:
        return cls(**values)
    except TypeError:
        raise InputError(f"{where}: a field is missing. Evaluate again.") from None
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
