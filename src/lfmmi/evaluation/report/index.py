"""The page over several results: their table, and how each differs from the best."""

from collections.abc import Sequence
from urllib.parse import quote

from lfmmi.evaluation.comparisons import Change, Comparison, paired_test_lines
from lfmmi.evaluation.records import Record
from lfmmi.evaluation.report.markup import Html, muted, page, section, table, tag
from lfmmi.evaluation.report.page import aligned_words
from lfmmi.evaluation.summary import Metrics, notes, summary_table, system_name
from lfmmi.support.wording import counted


def render_index(
    rows: list[Metrics], links: Sequence[str], comparisons: Sequence[Comparison] = ()
) -> str:
    """Each result is linked to its own report."""
    heading, *cells = summary_table(rows)
    linked = [
        [tag("a", first, href=quote(link)), *rest]
        for (first, *rest), link in zip(cells, links, strict=True)
    ]
    remarks = [
        f"{system_name(row)} on {row['data']}: {note}" for row in rows for note in notes(row)
    ]
    parts: list[str] = [tag("section", table(heading, linked), *map(muted, remarks))]
    for comparison in comparisons:
        title, *lines = paired_test_lines(comparison)
        parts.append(section(title, *(tag("p", line) for line in lines)))
        parts.append(_changes("Most improved", comparison["most_improved"], comparison))
        parts.append(_changes("Most worsened", comparison["most_worsened"], comparison))
    return page("Evaluations", [part for part in parts if part])


def _changes(title: str, changes: Sequence[Change], comparison: Comparison) -> str:
    if not changes:
        return ""
    about = muted("The reference is above each system's words.")
    return section(title, about, *(_change(change, comparison) for change in changes))


def _change(change: Change, comparison: Comparison) -> Html:
    parts = [tag("bdi", change["id"], css="id")]
    for side in ("baseline", "system"):
        parts.append(muted(f"{comparison[side]}: {counted(change[f'{side}_errors'], 'error')}"))
        parts.append(aligned_words(Record(change["id"], change["reference"], change[side])))
    return tag("article", *parts)
