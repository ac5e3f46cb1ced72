"""Paired tests between results that have the same references."""

from collections.abc import Sequence
from typing import Any

from lfmmi.evaluation.error_rates import compare, same_references
from lfmmi.evaluation.records import Result
from lfmmi.evaluation.summary import Metrics, show

Comparison = dict[str, Any]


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
            names = {"system": row["checkpoint"], "baseline": rows[first]["checkpoint"]}
            test = compare(results[first].records, records, resample)
            comparisons.append(names | {"data": row["data"]} | test)
    return comparisons


def describe(comparisons: Sequence[Comparison], rows: Sequence[Metrics]) -> list[str]:
    """A paragraph for each comparison, or one on why there is none."""
    if len({row["checkpoint"] for row in rows if row["wer"] is not None}) > 1 and not comparisons:
        return ["No paired comparison: no two results have the same utterances and references."]
    return list(map(_paragraph, comparisons))


def _paragraph(comparison: Comparison) -> str:
    text = (
        "{system} against {baseline} on {data}\nWER difference {difference:+.2f}; utterances: "
        "{better} better, {worse} worse.\n".format(**comparison)
    )
    if (interval := comparison["interval"]) is None:
        return text + "No interval: the resamples hardly vary, so they say nothing about chance."
    verdict = "could be" if interval[0] <= 0 <= interval[1] else "is unlikely to be"
    return (
        f"{text}95% interval {show(interval)}, so it {verdict} chance; better in "
        f"{comparison['probability_of_improvement']:.1%} of the resamples."
    )
