"""Word and character errors, and how far to trust their rate."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.evaluation.records import Record
from lfmmi.metrics.edits import Errors, align
from lfmmi.text.words import composed, is_tag, split_words, word_key, word_keys

_RESAMPLES = 10_000
_RESAMPLES_AT_ONCE = 500
# Scripts with no spaces between words: Thai, Lao, Tibetan, Myanmar, Khmer, kana, Yi and Han.
_UNSPACED = re.compile(
    "([\u0e00-\u109f\u1780-\u17ff\u2e80-\u2fdf\u3001-\u312f\u31a0-\u31ff\u3400-\ua4cf"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af])"
)


def word_errors(record: Record) -> Errors:
    return Errors.between(word_keys(record.reference), word_keys(record.hypothesis or ""))


def character_errors(record: Record) -> Errors:
    """Spaces are not characters, so that the rate does not depend on how words are divided."""
    return _split_errors(record, list)


def mixed_errors(record: Record) -> Errors:
    """By character in the scripts that have no spaces, and by word in the others."""
    return _split_errors(record, lambda word: map(word_key, filter(None, _UNSPACED.split(word))))


def has_unspaced_script(record: Record) -> bool:
    return bool(_UNSPACED.search(f"{record.reference} {record.hypothesis}"))


def _split_errors(record: Record, split: Callable[[str], Iterable[str]]) -> Errors:
    def symbols(text: str) -> list[str]:
        words = split_words(composed(text))
        found: list[str] = []
        for word in words:
            found += [word_key(word)] if is_tag(word) else split(word)
        return found

    return Errors.between(symbols(record.reference), symbols(record.hypothesis or ""))


def align_words(record: Record) -> list[tuple[str, str]]:
    """Pair reference and hypothesis words, with "" opposite an insertion or a deletion.

    A word that is right is spelt as in the reference.
    """
    texts = (record.reference, record.hypothesis or "")
    said, heard = (iter(split_words(text)) for text in texts)
    pairs = []
    for wanted, found in align(*map(word_keys, texts)):
        reference = next(said) if wanted else ""
        hypothesis = next(heard) if found else ""
        pairs.append((reference, reference if wanted == found else hypothesis))
    return pairs


def sum_by(keys: Iterable[Hashable], errors: Iterable[Errors]) -> dict[Any, Errors]:
    sums: dict[Any, Errors] = defaultdict(Errors)
    for key, counts in zip(keys, errors, strict=True):
        sums[key] += counts
    return dict(sums)


def block_keys(records: Sequence[Record], resample: str) -> list[str | None]:
    """Say which utterances the bootstrap draws together: none, or each speaker's."""
    if resample == "utterances":
        return [record.id for record in records]
    if any(record.speaker is None for record in records):
        raise InputError("Speakers cannot be resampled, since they are unknown. Give --utt2spk.")
    return [record.speaker for record in records]


def rate_interval(blocks: Iterable[Errors]) -> list[float] | None:
    """Return the 95% percentile bootstrap interval of the error rate, in per cent."""
    return _interval(_bootstrap([(block.total, block.length) for block in blocks]))


def same_references(first: Sequence[Record], second: Sequence[Record]) -> bool:
    return len(first) == len(second) and all(
        a.id == b.id
        and (
            a.reference == b.reference
            or word_keys(a.reference, True) == word_keys(b.reference, True)
        )
        for a, b in zip(first, second, strict=True)
    )


def compare(
    baseline: Sequence[Record], system: Sequence[Record], resample: str = "utterances"
) -> dict[str, Any]:
    """Compare two systems on the same utterances, drawing the same ones for both.

    Returns:
        `difference`, the system's WER less the baseline's; its 95% `interval`;
        `probability_of_improvement`, the share of resamples in which the system has fewer errors;
        and the number of utterances on which it is `better` and `worse`.
    """
    if not same_references(baseline, system):
        raise InputError("A paired comparison needs the same utterances and references in both.")
    errors = [[word_errors(record) for record in records] for records in (baseline, system)]
    changes = [new.total - old.total for old, new in zip(*errors, strict=True)]
    before, after = (sum_by(block_keys(baseline, resample), counts) for counts in errors)
    rates = _bootstrap([(after[key].total - old.total, old.length) for key, old in before.items()])
    interval = _interval(rates)
    words = sum(block.length for block in before.values())
    return {
        "difference": 100 * sum(changes) / words if words else None,
        "interval": interval,
        "probability_of_improvement": float((rates < 0).mean()) if interval else None,
        "better": sum(change < 0 for change in changes),
        "worse": sum(change > 0 for change in changes),
    }


def _bootstrap(blocks: list[tuple[int, int]]) -> np.ndarray:
    """Resample (errors, words) pairs with replacement, and return each resample's rate.

    kaldialign's bootstrap has no interval for a difference, and can go below zero.
    """
    if not blocks:
        return np.empty(0)
    # Drawing counts of the distinct pairs is the same, at a cost that stops growing with the set.
    pairs, counts = np.unique(blocks, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    errors, words = np.concatenate(
        [
            rng.multinomial(len(blocks), counts / len(blocks), _RESAMPLES_AT_ONCE) @ pairs
            for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE)
        ]
    ).T
    return 100 * errors[words > 0] / words[words > 0]


def _interval(rates: np.ndarray) -> list[float] | None:
    """None if all resamples agree, as with no errors: a width of 0 would claim certainty."""
    if not len(rates):
        return None
    low, high = np.percentile(rates, [2.5, 97.5]).tolist()
    return [low, high] if low < high else None
