"""An evaluation's report: one HTML file with no script. Only its recordings lie beside it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from lfmmi.evaluation.calibration import calibration_bins, judged_words
from lfmmi.evaluation.error_rates import align_words, sum_by, word_errors
from lfmmi.evaluation.folder import clip_path
from lfmmi.evaluation.perplexity import caveat
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.report.calibration_plot import calibration_svg
from lfmmi.evaluation.report.markup import Html, muted, page, section, table, tag
from lfmmi.evaluation.report.posterior_plot import MAX_FRAMES, posterior_svg
from lfmmi.evaluation.summary import Metrics, error_rates, notes, show
from lfmmi.metrics.edits import Errors
from lfmmi.support.wording import counted

CLIP_SECONDS = 60
_MAX_ROWS = 25
_MAX_CONFUSIONS = 10


def render_report(result: Result, metrics: Metrics) -> str:
    header = result.header
    about = [header.checkpoint, header.model and f"{header.model} model", header.units]
    parts = [muted(" · ".join(filter(None, about))), _tiles(metrics), _notes(metrics, header)]
    if not metrics["transcribed"]:
        heard = [[record.id, record.hypothesis] for record in result.records if record.hypothesis]
        parts.append(_listing("Recognised words", ["utterance", "words"], heard))
    elif metrics["word_errors"] is None:
        parts.append(_least_likely(result.records))
    else:
        errors = [word_errors(record) for record in result.records]
        wrong = [
            record for record, counts in zip(result.records, errors, strict=True) if counts.total
        ]
        parts += [
            tag("div", *_breakdowns(result.records, errors, metrics), css="columns"),
            _confusions(wrong),
            _oov_words(result.records),
            _calibration(result.records, metrics),
            _posteriors(result),
            _worst(wrong, result.clips),
        ]
    left_out = [*header.skipped.items()]
    if header.model is not None and metrics["transcribed"]:
        for record in result.records:
            if record.no_audio is not None:
                left_out.append((record.id, f"{record.no_audio}; counts only in the error rates"))
            elif record.log_prob is None:
                left_out.append((record.id, "no log-probability"))
    parts += [
        _listing("Left out", ["utterance", "why"], left_out),
        _listing("Settings", ["name", "value"], [*header.settings.items()]),
    ]
    return page(f"Evaluation on {header.data}", parts)


def worst_records(records: Iterable[Record]) -> list[Record]:
    """Those that the report lists: most errors first, and then the shortest."""
    wrong = [(errors, record) for record in records if (errors := word_errors(record)).total]
    wrong.sort(key=lambda pair: (-pair[0].total, pair[0].length))
    return [record for _, record in wrong[:_MAX_ROWS]]


def _shown_of(count: int, order: str) -> str:
    return muted(f"The {order} {_MAX_ROWS} of {count}.") if count > _MAX_ROWS else ""


def _listing(title: str, heading: list[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    return section(
        title, _shown_of(len(rows), "first"), table(heading, rows[:_MAX_ROWS], css="words")
    )


def _tiles(metrics: Metrics) -> Html:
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
        over = f"over {counted(metrics['frames'], unit)}"
        tiles.append([f"Log-prob per {unit}", show(metrics["log_prob"], 4), over])
    sizes = [counted(metrics["words"], "word") if metrics["transcribed"] else "no transcripts"]
    if metrics["skipped"]:
        sizes.append(f"{metrics['skipped']:,} skipped")
    tiles.append(["Utterances", f"{metrics['utterances']:,}", *sizes])
    boxes = (
        tag(
            "div",
            tag("span", name),
            tag("b", value),
            *(tag("span", detail) for detail in more),
            css="tile",
        )
        for name, value, *more in tiles
    )
    return tag("div", *boxes, css="tiles")


def _notes(metrics: Metrics, header: Header) -> str:
    lines = [*notes(metrics), *metrics["diagnostics"]]
    if metrics["word_ppl"] is not None:
        lines.append(caveat(header))
    return tag("section", tag("ul", *(tag("li", line) for line in lines))) if lines else ""


def _breakdowns(records: list[Record], errors: list[Errors], metrics: Metrics) -> list[str]:
    sections: list[str] = []
    for name, groups in [*metrics["speaker_groups"].items(), ("speaker", metrics["speakers"])]:
        worst = sorted(groups, key=lambda group: -(groups[group]["wer"] or 0))[:_MAX_ROWS]
        counts = {
            group: Errors(**{key: value for key, value in groups[group].items() if key != "wer"})
            for group in worst
        }
        if counts:
            shown = _shown_of(len(groups), "worst")
            sections.append(section(f"WER by {name}", shown, _rates(name, counts)))
    # Lengths in powers of two, which suit commands and read speech alike.
    bins = sum_by((record.words.bit_length() for record in records), errors)
    lengths = {f"{1 << n - 1} to {(1 << n) - 1}" if n > 1 else n: bins[n] for n in sorted(bins)}
    return [*sections, section("WER by length", _rates("length", lengths))]


def _rates(name: str, groups: Mapping[object, Errors]) -> Html:
    highest = max((counts.rate or 0 for counts in groups.values()), default=0)
    rows = []
    for key, counts in groups.items():
        scale = 100 * 100 / (highest * counts.length) if highest and counts.length else 0
        edits = {"sub": counts.substitutions, "del": counts.deletions, "ins": counts.insertions}
        bars = (
            tag("span", css=kind, style=f"width:{scale * count:.1f}%", title=f"{count} {kind}")
            for kind, count in edits.items()
        )
        bar = tag("div", *bars, css="bar")
        rows.append([key, counts.utterances, counts.length, show(counts.rate), bar])
    keys = tag("span", *(tag("span", kind, css=f"key {kind}") for kind in ("sub", "del", "ins")))
    return table([name, "utts", "words", "WER %", keys], rows)


def _edit(reference: str, hypothesis: str) -> str:
    if reference == hypothesis:
        return ""
    return "sub" if reference and hypothesis else "del" if reference else "ins"


def _confusions(wrong: list[Record]) -> str:
    pairs = Counter(pair for record in wrong for pair in align_words(record) if _edit(*pair))
    rows = [
        [count, tag("span", _edit(*pair), css=f"key {_edit(*pair)}"), *pair]
        for pair, count in pairs.most_common(2 * _MAX_CONFUSIONS)
    ]
    halves = filter(None, (rows[:_MAX_CONFUSIONS], rows[_MAX_CONFUSIONS:]))
    heading = ["times", "error", "reference", "hypothesis"]
    columns = tag(
        "div", *(tag("div", table(heading, half, "words")) for half in halves), css="columns"
    )
    return section("Commonest confusions", columns) if rows else ""


def _oov_words(records: list[Record]) -> str:
    counts = Counter(word for record in records for word in record.oov_words or ())
    if not counts:
        return ""
    commonest = counts.most_common(_MAX_ROWS)
    words = (
        tag("span", tag("bdi", word), tag("span", count), css="pair") for word, count in commonest
    )
    return section(
        "Words that the decoder cannot produce",
        muted(
            "Each is above its count. Add them to the LM or the lexicon, or give them as phrases."
        ),
        _shown_of(len(counts), "commonest"),
        tag("div", *words, css="aligned"),
    )


def _calibration(records: list[Record], metrics: Metrics) -> str:
    if not (bins := calibration_bins(*judged_words(records))):
        return ""
    about = (
        f"AUC between right and wrong words: {show(metrics['confidence_auc'], 3)}. "
        "Calibrated confidences lie on the diagonal. Below it, lower decode.confidence_scale."
    )
    rows = ([count, show(confidence), show(right)] for count, confidence, right in bins)
    sides = [
        tag("div", Html(calibration_svg(bins))),
        tag("div", table(["words", "confidence", "share right"], rows)),
    ]
    return section("Word confidences", muted(about), tag("div", *sides, css="columns"))


def _utterance(record: Record, *more: object) -> Html:
    counts = word_errors(record)
    facts = [
        record.speaker,
        f"{counted(counts.total, 'error')} in {counted(counts.length, 'word')}",
    ]
    return tag(
        "article",
        tag("bdi", record.id, css="id"),
        tag("span", *(f" · {fact}" for fact in facts if fact), css="muted"),
        aligned_words(record),
        *more,
    )


def aligned_words(record: Record) -> Html:
    """The reference above the hypothesis, with each kind of error in its colour."""
    pairs = (
        tag("span", *(tag("bdi", word or "·") for word in pair), css=f"pair {_edit(*pair)}")
        for pair in align_words(record)
    )
    return tag("div", *pairs, css="aligned", dir="auto")


def _worst(wrong: list[Record], clips: Mapping[str, bytes]) -> Html:
    if not wrong:
        return section("Worst utterances", muted("No utterance has an error."))
    kinds = ("substitution", "deletion", "insertion")
    keys = (part for kind in kinds for part in (" ", tag("span", kind, css=f"key {kind[:3]}")))
    return section(
        "Worst utterances",
        muted("The reference is above the hypothesis.", *keys),
        _shown_of(len(wrong), "worst"),
        *(_utterance(record, _player(record, clips)) for record in worst_records(wrong)),
    )


def _player(record: Record, clips: Mapping[str, bytes]) -> str:
    if record.id not in clips:
        return ""
    player = tag("audio", controls="", src=clip_path(record.id), title=record.id)
    cut = (record.seconds or 0) > CLIP_SECONDS
    return tag("div", player, muted(f"The first {CLIP_SECONDS} s.") if cut else "")


def _posteriors(result: Result) -> str:
    records = {record.id: record for record in result.records}
    drawn = [
        _utterance(records[example.id], Html(posterior_svg(example)))
        for example in result.examples
        if example.id in records
    ]
    about = muted(
        "Each unit's posterior, from 0 to 1, over the features, for at most the first "
        f"{MAX_FRAMES} output frames. A blank is grey."
    )
    return section("Posteriors", about, *drawn) if drawn else ""


def _least_likely(records: list[Record]) -> str:
    scored = [
        (record.log_prob / (record.words + 1), record)
        for record in records
        if record.log_prob is not None
    ]
    scored.sort(key=lambda pair: pair[0])
    rows = [[record.id, show(score), record.reference] for score, record in scored]
    return _listing("Least likely sentences", ["id", "log-prob per word", "text"], rows)
