"""Paired tests between results that have the same references, and what changed between them."""

from collections.abc import Sequence
from typing import Any

from lfmmi.evaluation.error_rates import align_words, compare, same_references, word_errors
from lfmmi.evaluation.records import Record, Result
from lfmmi.evaluation.summary import Metrics, show, system_name
from lfmmi.support.wording import counted
from lfmmi.text.words import split_words, word_keys

Comparison = dict[str, Any]
# An utterance's id and reference, and the words and errors of the baseline and of the system.
Change = dict[str, Any]

_CHANGES_STORED = 10
_CHANGES_PRINTED = 3
_EXCERPT_WIDTH = 64
_CONTEXT_WORDS = 2


def compare_results(
    results: Sequence[Result], rows: Sequence[Metrics], against: str, resample: str = "utterances"
) -> list[Comparison]:
    """Compare each result with the "first" or the "best" of those that have its references."""
    decoded = [index for index, row in enumerate(rows) if row["wer"] is not None]
    ranked = sorted(decoded, key=lambda index: rows[index]["wer"]) if against == "best" else decoded
    comparisons = []
    for index in decoded:
        records, row = results[index].records, rows[index]
        first = next(other for other in ranked if same_references(results[other].records, records))
        if first != index:
            baseline = results[first].records
            names = {"system": system_name(row), "baseline": system_name(rows[first])}
            test = compare(baseline, records, resample)
            comparisons.append(
                names | {"data": row["data"]} | test | _most_changed(baseline, records)
            )
    return comparisons


def _most_changed(baseline: Sequence[Record], system: Sequence[Record]) -> dict[str, list[Change]]:
    changes = [
        {
            "id": before.id,
            "reference": before.reference,
            "baseline": before.hypothesis or "",
            "system": after.hypothesis or "",
            "baseline_errors": word_errors(before).total,
            "system_errors": word_errors(after).total,
        }
        for before, after in zip(baseline, system, strict=True)
    ]
    changes.sort(key=lambda change: -abs(_added_errors(change)))
    improved = [change for change in changes if _added_errors(change) < 0]
    worsened = [change for change in changes if _added_errors(change) > 0]
    return {
        "most_improved": improved[:_CHANGES_STORED],
        "most_worsened": worsened[:_CHANGES_STORED],
    }


def _added_errors(change: Change) -> int:
    return int(change["system_errors"] - change["baseline_errors"])


def describe(comparisons: Sequence[Comparison], rows: Sequence[Metrics]) -> list[str]:
    """Paragraphs for the terminal on each comparison, or one on why there is none."""
    if len({row["checkpoint"] for row in rows if row["wer"] is not None}) > 1 and not comparisons:
        return ["No paired comparison: no two results have the same utterances and references."]
    paragraphs = []
    for comparison in comparisons:
        paragraphs.append("\n".join(paired_test_lines(comparison)))
        for direction in ("improved", "worsened"):
            if changes := comparison[f"most_{direction}"][:_CHANGES_PRINTED]:
                lines = [line for change in changes for line in _change_lines(change)]
                paragraphs.append("\n".join([f"Most {direction}:", *lines]))
    return paragraphs


def paired_test_lines(comparison: Comparison) -> list[str]:
    """A title, and then the difference in WER and how far to trust it."""
    lines = [
        "{system} against {baseline} (the baseline) on {data}".format(**comparison),
        f"WER difference {comparison['difference']:+.2f} points: better on "
        f"{counted(comparison['better'], 'utterance')}, worse on {comparison['worse']:,}.",
    ]
    if (interval := comparison["interval"]) is None:
        return [*lines, "No interval: the resamples hardly vary, so they say nothing about chance."]
    verdict = "could be" if interval[0] <= 0 <= interval[1] else "is unlikely to be"
    return [
        *lines,
        f"Its 95% interval is {show(interval)}, so it {verdict} chance.",
        f"The WER is lower than the baseline's in {comparison['probability_of_improvement']:.1%} "
        "of resampled test sets.",
    ]


def _change_lines(change: Change) -> list[str]:
    """The three texts, from just before the first word on which the systems disagree."""
    agreed = 0
    for old, new in zip(word_keys(change["baseline"]), word_keys(change["system"]), strict=False):
        if old != new:
            break
        agreed += 1
    start = max(agreed - _CONTEXT_WORDS, 0)
    reference_start = heard = 0
    for said, word in align_words(Record(change["id"], change["reference"], change["baseline"])):
        if heard == start:
            break
        reference_start += bool(said)
        heard += bool(word)
    errors = f"from {counted(change['baseline_errors'], 'error')} to {change['system_errors']}"
    return [
        f"  {change['id']}: {errors}",
        f"    reference  {_excerpt(change['reference'], reference_start)}",
        f"    baseline   {_excerpt(change['baseline'], start)}",
        f"    system     {_excerpt(change['system'], start)}",
    ]


def _excerpt(text: str, first_word: int) -> str:
    rest = " ".join(split_words(text)[first_word:])
    if first_word:
        rest = f"... {rest}"
    if len(rest) > _EXCERPT_WIDTH:
        rest = rest[: _EXCERPT_WIDTH - 3].rsplit(" ", 1)[0] + " ..."
    return rest or "(no words)"
