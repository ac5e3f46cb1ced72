"""Records from Kaldi's `text` files, for hypotheses that another system made."""

import logging
from typing import Literal

from lfmmi.errors import InputError
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.files.keyed import KeyedFile
from lfmmi.files.text import StrPath
from lfmmi.text.words import letter_case, recase_reference

logger = logging.getLogger(__name__)


def read_transcripts(
    ref: StrPath,
    hyp: StrPath,
    utt2spk: StrPath | None = None,
    missing: str = "error",
    normalized: bool = False,
) -> Result:
    """Pair references with hypotheses by id.

    Args:
        missing: what a reference with no hypothesis is: an "error", "empty", or one to "skip".
        normalized: whether the text will be, which settles its case.
    """
    references, hypotheses = _read(ref), _read(hyp)
    if not references:
        raise InputError(f"{ref}: holds no utterance. Give lines of `id word word ...`.")
    absent = [key for key in references if key not in hypotheses]
    if len(absent) == len(references) and hypotheses:
        raise InputError(f"{ref} and {hyp} share no id. Start each line with its utterance's id.")
    if absent and missing == "error":
        raise InputError(
            f"{hyp}: has no line for {len(absent)} utterance(s), such as {absent[0]}. Give "
            "--missing empty to count their words as deleted, or --missing skip to leave them out."
        )
    if extra := [key for key in hypotheses if key not in references]:
        logger.warning(f"{hyp}: ignoring {len(extra)} id(s) with no reference, such as {extra[0]}.")
    speakers = _read(utt2spk, "fields") if utt2spk else {}
    if utt2spk and (nameless := [key for key in references if not speakers.get(key)]):
        raise InputError(f"{utt2spk}: has no speaker for {nameless[0]}. Add one.")
    skipped = dict.fromkeys(absent, "no hypothesis") if missing == "skip" else {}
    records = [
        Record(key, text, hypotheses.get(key, ""), speakers.get(key))
        for key, text in references.items()
        if key not in skipped
    ]
    said, heard = (
        letter_case(" ".join(each.values()).split()) for each in (references, hypotheses)
    )
    if said != heard and not (said and heard) and not normalized:
        logger.warning(f"{ref} and {hyp} differ in letter case, which counts without --normalize.")
    elif said != heard and not normalized:
        logger.warning(f"{ref} and {hyp} differ in letter case throughout, so case is ignored.")
        for record in records:
            record.reference = recase_reference(record.reference, record.hypothesis or "", heard)
    return Result(Header(None, checkpoint=str(hyp), data=str(ref), skipped=skipped), records)


def _read(path: StrPath, rest: Literal["fields", "transcript"] = "transcript") -> dict[str, str]:
    lines = KeyedFile(path, rest=rest)
    return dict(zip(lines.ids, lines.rests, strict=True))
