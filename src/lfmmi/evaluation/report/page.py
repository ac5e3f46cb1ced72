"""An evaluation's report: one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from urllib.parse import quote

from lfmmi.evaluation.calibration import calibration_bins, calibration_svg, judged_words
from lfmmi.evaluation.error_rates import align_words, sum_by, word_errors
from lfmmi.evaluation.perplexity import caveat
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.report.posterior_plot import posterior_svg
from lfmmi.evaluation.summary import Metrics, counted, error_rates, notes, show, summary_table
from lfmmi.metrics.edits import Errors

CLIP_SECONDS = 60
_MAX_ROWS = 25
_MAX_CONFUSIONS = 10
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


class _Html(str):
    """Markup. Any other value is text, and is escaped when it is put in a tag."""


def _tag(name: str, *children: object, css: str = "", **attributes: str) -> _Html:
    if css:
        attributes["class"] = css
    listed = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(c if isinstance(c, _Html) else escape(str(c)) for c in children)
    return _Html(f"<{name}{listed}>{inner}</{name}>")


def render_report(result: Result, metrics: Metrics) -> str:
    header = result.header
    about = [header.checkpoint, header.model and f"{header.model} model", header.units]
    parts = [_muted(" · ".join(filter(None, about))), _tiles(metrics), _notes(metrics, header)]
    if metrics["word_errors"] is None:
        parts.append(_least_likely(result.records))
    else:
        errors = [word_errors(record) for record in result.records]
        wrong = [record for record, each in zip(result.records, errors, strict=True) if each.total]
        parts += [
            _tag("div", *_breakdowns(result.records, errors), css="columns"),
            _confusions(wrong),
            _calibration(result.records, metrics),
            _posteriors(result),
            _worst(wrong, result.clips),
        ]
    left_out = [*header.skipped.items()]
    if header.model is not None:
        left_out += [(r.id, "no log-probability") for r in result.records if r.log_prob is None]
    parts += [
        _listing("Left out", ["utterance", "why"], left_out),
        _listing("Settings", ["name", "value"], [*header.settings.items()]),
    ]
    return _page(f"Evaluation on {header.data}", parts)


def render_index(rows: list[Metrics], links: Sequence[str], tests: Sequence[str] = ()) -> str:
    """A table of several results, each linked to its own report."""
    heading, *cells = summary_table(rows)
    linked = [
        [_tag("a", first, href=quote(link)), *rest]
        for (first, *rest), link in zip(cells, links, strict=True)
    ]
    remarks = [f"{row['checkpoint']} on {row['data']}: {n}" for row in rows for n in notes(row)]
    paragraphs = (_tag("article", *(_tag("p", line) for line in t.split("\n"))) for t in tests)
    table = _tag("section", _table(heading, linked), *map(_muted, remarks))
    return _page("Evaluations", [table, _section("Paired tests", *paragraphs) if tests else ""])


def worst_records(records: Iterable[Record]) -> list[Record]:
    """Those that the report lists: most errors first, and then the shortest."""
    wrong = [(errors, record) for record in records if (errors := word_errors(record)).total]
    wrong.sort(key=lambda pair: (-pair[0].total, pair[0].length))
    return [record for _, record in wrong[:_MAX_ROWS]]


def _page(title: str, parts: Iterable[str]) -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{_tag('title', title)}<style>{style}</style></head>\n"
        f"{_tag('body', _tag('h1', title), *parts)}</html>\n"
    )


def _muted(*children: object) -> _Html:
    return _tag("p", *children, css="muted")


def _section(title: str, *children: object) -> _Html:
    return _tag("section", _tag("h2", title), *children)


def _table(heading: Sequence[str], rows: Iterable[Sequence[object]], css: str = "") -> _Html:
    head = _tag("tr", *(_tag("th", name) for name in heading))
    body = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("table", head, *body, css=css)


def _cut(count: int, order: str) -> str:
    return _muted(f"The {order} {_MAX_ROWS} of {count}.") if count > _MAX_ROWS else ""


def _listing(title: str, heading: list[str], rows: Sequence[Sequence[object]]) -> str:
    table = _table(heading, rows[:_MAX_ROWS], css="words")
    return _section(title, _cut(len(rows), "first"), table) if rows else ""


def _tiles(metrics: Metrics) -> _Html:
    tiles: list[Sequence[str]] = []
    for name, kind in error_rates(metrics).items():
        if metrics[name] is not None:
            edits = "{substitutions} sub · {deletions} del · {insertions} ins"
            details = [edits.format(**metrics[f"{kind}_errors"])]
            if interval := metrics.get(f"{name}_interval"):
                details.append(f"95%: {show(interval)}")
            if (oracle := metrics.get(f"oracle_{name}")) is not None:
                details.append(f"lattices' oracle: {show(oracle)}")
            tiles.append([f"{kind.capitalize()} error rate", f"{show(metrics[name])}%", *details])
    if metrics["word_ppl"] is not None:
        kinds = {"ppl1": metrics["word_ppl1"], "token": metrics["token_ppl"]}
        others = " · ".join(f"{kind} {show(value)}" for kind, value in kinds.items() if value)
        unknown = f"{show(metrics['unknown_rate'])}% unknown"
        tiles.append(["Word perplexity", show(metrics["word_ppl"], 3), others, unknown])
    if metrics["log_prob"] is not None:
        unit = metrics["log_prob_unit"]
        over = f"over {metrics['frames']:,} {unit}s"
        tiles.append([f"Log-prob per {unit}", show(metrics["log_prob"], 4), over])
    sizes = [f"{metrics['words']:,} words", f"{metrics['skipped']:,} skipped"]
    tiles.append(["Utterances", f"{metrics['utterances']:,}", *sizes])
    boxes = (
        _tag(
            "div",
            _tag("span", name),
            _tag("b", value),
            *(_tag("span", d) for d in more),
            css="tile",
        )
        for name, value, *more in tiles
    )
    return _tag("div", *boxes, css="tiles")


def _notes(metrics: Metrics, header: Header) -> str:
    lines = [*notes(metrics), *metrics["diagnostics"]]
    if metrics["word_ppl"] is not None:
        lines.append(caveat(header))
    return _tag("section", _tag("ul", *(_tag("li", line) for line in lines))) if lines else ""


def _breakdowns(records: list[Record], errors: list[Errors]) -> list[str]:
    speakers = sum_by((record.speaker for record in records), errors)
    speakers.pop(None, None)
    worst = dict(sorted(speakers.items(), key=lambda item: -(item[1].rate or 0))[:_MAX_ROWS])
    # Lengths in powers of two, which suit commands and read speech alike.
    bins = sum_by((record.words.bit_length() for record in records), errors)
    lengths = {f"{1 << n - 1} to {(1 << n) - 1}" if n > 1 else n: bins[n] for n in sorted(bins)}
    by_speaker = _section("WER by speaker", _cut(len(speakers), "worst"), _rates("speaker", worst))
    return [by_speaker if speakers else "", _section("WER by length", _rates("length", lengths))]


def _rates(name: str, groups: Mapping[object, Errors]) -> _Html:
    highest = max((counts.rate or 0 for counts in groups.values()), default=0)
    rows = []
    for key, counts in groups.items():
        scale = 100 * 100 / (highest * counts.length) if highest and counts.length else 0
        edits = {"sub": counts.substitutions, "del": counts.deletions, "ins": counts.insertions}
        bars = (
            _tag("span", css=kind, style=f"width:{scale * count:.1f}%", title=f"{count} {kind}")
            for kind, count in edits.items()
        )
        bar = _tag("div", *bars, css="bar")
        rows.append([key, counts.utterances, counts.length, show(counts.rate), bar])
    keys = _tag("span", *(_tag("span", kind, css=f"key {kind}") for kind in ("sub", "del", "ins")))
    return _table([name, "utts", "words", "WER %", keys], rows)


def _edit(reference: str, hypothesis: str) -> str:
    if reference == hypothesis:
        return ""
    return "sub" if reference and hypothesis else "del" if reference else "ins"


def _confusions(wrong: list[Record]) -> str:
    pairs = Counter(pair for record in wrong for pair in align_words(record) if _edit(*pair))
    rows = [
        [count, _tag("span", _edit(*pair), css=f"key {_edit(*pair)}"), *pair]
        for pair, count in pairs.most_common(2 * _MAX_CONFUSIONS)
    ]
    halves = filter(None, (rows[:_MAX_CONFUSIONS], rows[_MAX_CONFUSIONS:]))
    tables = (_table(["times", "error", "reference", "hypothesis"], h, "words") for h in halves)
    columns = _tag("div", *(_tag("div", table) for table in tables), css="columns")
    return _section("Commonest confusions", columns) if rows else ""


def _calibration(records: list[Record], metrics: Metrics) -> str:
    if not (bins := calibration_bins(*judged_words(records))):
        return ""
    about = (
        f"AUC between right and wrong words: {show(metrics['confidence_auc'], 3)}. "
        "Calibrated confidences lie on the diagonal. Below it, lower decode.confidence_scale."
    )
    table = _table(["words", "confidence", "share right"], ([n, *map(show, r)] for n, *r in bins))
    sides = (_tag("div", each) for each in (_Html(calibration_svg(bins)), table))
    return _section("Word confidences", _muted(about), _tag("div", *sides, css="columns"))


def _utterance(record: Record, *more: object) -> _Html:
    counts = word_errors(record)
    facts = [
        record.speaker,
        f"{counted(counts.total, 'error')} in {counted(counts.length, 'word')}",
    ]
    pairs = (
        _tag("span", *(_tag("bdi", word or "·") for word in pair), css=f"pair {_edit(*pair)}")
        for pair in align_words(record)
    )
    return _tag(
        "article",
        _tag("bdi", record.id, css="id"),
        _tag("span", *(f" · {fact}" for fact in facts if fact), css="muted"),
        _tag("div", *pairs, css="aligned", dir="auto"),
        *more,
    )


def _worst(wrong: list[Record], clips: Mapping[str, bytes]) -> _Html:
    if not wrong:
        return _section("Worst utterances", _muted("No utterance has an error."))
    kinds = ("substitution", "deletion", "insertion")
    keys = (part for kind in kinds for part in (" ", _tag("span", kind, css=f"key {kind[:3]}")))
    return _section(
        "Worst utterances",
        _muted("The reference is above the hypothesis.", *keys),
        _cut(len(wrong), "worst"),
        *(_utterance(record, _player(record, clips)) for record in worst_records(wrong)),
    )


def _player(record: Record, clips: Mapping[str, bytes]) -> str:
    if record.id not in clips:
        return ""
    source = f"data:audio/mpeg;base64,{b64encode(clips[record.id]).decode()}"
    player = _tag("audio", controls="", src=source, title=record.id)
    cut = (record.seconds or 0) > CLIP_SECONDS
    return _tag("div", player, _muted(f"The first {CLIP_SECONDS} s.") if cut else "")


def _posteriors(result: Result) -> str:
    records = {record.id: record for record in result.records}
    drawn = [
        _utterance(records[example.id], _Html(posterior_svg(example)))
        for example in result.examples
        if example.id in records
    ]
    about = _muted("Each unit's posterior, from 0 to 1, over the features. A blank is grey.")
    return _section("Posteriors", about, *drawn) if drawn else ""


def _least_likely(records: list[Record]) -> str:
    scored = [(r.log_prob / (r.words + 1), r) for r in records if r.log_prob is not None]
    scored.sort(key=lambda pair: pair[0])
    rows = [[record.id, show(score), record.reference] for score, record in scored]
    return _listing("Least likely sentences", ["id", "log-prob per word", "text"], rows)
