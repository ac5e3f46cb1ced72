"""Records from Kaldi's `text` or sclite's trn files, for hypotheses that another system made."""

import logging
from collections.abc import Sequence

from lfmmi.errors import InputError
from lfmmi.evaluation import trn
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.speaker_groups import read_speaker_groups
from lfmmi.files.keyed import KeyedFile
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.support.wording import counted
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import letter_case, recase_reference, word_keys

logger = logging.getLogger(__name__)

_FORMS = "Give lines of `id word word ...`, or of `word word ... (id)` as in sclite's trn files."


class TranscriptFile:
    """Transcripts in either form. The file is read once, since it may be a pipe."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        self._lines = [line for _, lines in read_line_blocks(path) for line in lines]
        self.first_words = {line.split(None, 1)[0] for line in self._lines if line.strip()}
        self.trn_ids = trn.trn_ids(self._lines)

    def is_trn(self, other: "TranscriptFile") -> bool:
        """Kaldi's lines may end in words in brackets too, so the ids in `other` decide."""
        shared = max(len(self.trn_ids & ids) for ids in (other.trn_ids, other.first_words))
        if self.trn_ids and not shared:
            return bool(other.trn_ids) or not self.first_words & other.first_words
        return bool(self.trn_ids)

    def readings(self, is_trn: bool) -> dict[str, list[str]]:
        """Each utterance's texts. Only alternatives in a trn file give more than one."""
        lines = self._lines
        if is_trn:
            lines = [trn.id_first(line, f"{self.path}:{n}") for n, line in enumerate(lines, 1)]
        keyed = KeyedFile(self.path, rest="transcript", blocks=[(1, lines)])
        return {
            key: trn.readings(text, keyed.where(row)) if is_trn else [text]
            for row, (key, text) in enumerate(zip(keyed.ids, keyed.rests, strict=True))
        }


def read_transcripts(
    ref: StrPath,
    hyps: Sequence[StrPath],
    utt2spk: StrPath | None = None,
    missing: str = "error",
    normalized: bool = False,
) -> list[Result]:
    """Pair the references with each system's hypotheses, by id.

    Args:
        missing: what a reference with no hypothesis is: an "error", "empty", or one to "skip".
        normalized: whether the caller will normalise the text, so that its case does not matter.
    """
    references = TranscriptFile(ref)
    speakers = None if utt2spk is None else KeyedFile(utt2spk, rest="fields")
    return [_paired(references, TranscriptFile(hyp), speakers, missing, normalized) for hyp in hyps]


def _paired(
    ref: TranscriptFile,
    hyp: TranscriptFile,
    utt2spk: KeyedFile | None,
    missing: str,
    normalized: bool,
) -> Result:
    references = ref.readings(ref.is_trn(hyp))
    hypotheses = {}
    for key, (text, *others) in hyp.readings(hyp.is_trn(ref)).items():
        if others:
            raise InputError(f"{hyp.path}: {key} has alternatives, which only a reference may.")
        hypotheses[key] = text
    if not references:
        raise InputError(f"{ref.path}: holds no utterance. {_FORMS}")
    absent = [key for key in references if key not in hypotheses]
    if len(absent) == len(references) and hypotheses:
        raise InputError(f"{ref.path} and {hyp.path} share no id. {_FORMS}")
    if absent and missing == "error":
        raise InputError(
            f"{hyp.path}: has no line for {counted(len(absent), 'utterance')}, such as "
            f"{absent[0]}. Give --missing empty to count their words as deleted, or "
            "--missing skip to leave them out."
        )
    if extra := [key for key in hypotheses if key not in references]:
        logger.warning(
            f"{hyp.path}: ignoring {counted(len(extra), 'id')} with no reference, "
            f"such as {extra[0]}."
        )
    speakers = {} if utt2spk is None else dict(zip(utt2spk.ids, utt2spk.rests, strict=True))
    if utt2spk is not None and (nameless := [key for key in references if not speakers.get(key)]):
        raise InputError(f"{utt2spk.path}: has no speaker for {nameless[0]}. Add one.")

    said = letter_case(" ".join(texts[0] for texts in references.values()).split())
    heard = letter_case(" ".join(hypotheses.values()).split())
    # A file that is all in one case says nothing about the right case of a word.
    ignore_case = said != heard and not normalized
    if ignore_case and any(hypotheses.values()):
        logger.warning(
            f"{ref.path} and {hyp.path} differ in letter case, so case is ignored. To ignore "
            "punctuation too, give --normalize."
        )

    def compared(text: str) -> list[str]:
        return word_keys(normalize_text(text) if normalized else text, ignore_case)

    skipped = dict.fromkeys(absent, "no hypothesis") if missing == "skip" else {}
    records = []
    for key, readings in references.items():
        if key not in skipped:
            hypothesis = hypotheses.get(key, "")
            reference = trn.closest(readings, hypothesis, compared)
            if ignore_case and heard:
                reference = recase_reference(reference, hypothesis, heard)
            elif ignore_case:
                hypothesis = recase_reference(hypothesis, reference, said)
            records.append(Record(key, reference, hypothesis, speakers.get(key)))
    header = Header(None, checkpoint=str(hyp.path), data=str(ref.path), skipped=skipped)
    if utt2spk is not None:
        header.speaker_groups = read_speaker_groups([utt2spk.path.parent], records)
    return Result(header, records)
