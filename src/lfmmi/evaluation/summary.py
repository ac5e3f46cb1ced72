"""Every metric of a result, as `metrics.json` holds them."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from lfmmi.evaluation.calibration import auc, judged_words
from lfmmi.evaluation.error_rates import (
    block_keys,
    character_errors,
    has_unspaced_script,
    mixed_errors,
    rate_interval,
    sum_by,
    word_errors,
)
from lfmmi.evaluation.perplexity import Totals, why_no_perplexity
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.speaker_groups import NOT_LISTED
from lfmmi.metrics.edits import Errors
from lfmmi.support.wording import counted

Metrics = dict[str, Any]

_MAX_NAMED_WORDS = 5


def compute_metrics(result: Result, resample: str = "utterances") -> Metrics:
    """Return plain values, with None for whatever is not defined. Rates are in per cent."""
    header, records = result.header, result.records
    totals = Totals.of(records)
    reason = why_no_perplexity(result)
    scored = [record for record in records if record.log_prob is not None]
    frames = sum(record.frames for record in scored)
    log_prob = math.fsum(record.log_prob or 0.0 for record in scored) / frames if frames else None
    transcribed = result.is_transcribed
    impossible = 0
    if header.model is not None and transcribed:
        impossible = len(records) - totals.sentences
    decoded = [record for record in records if record.hypothesis is not None]
    return {
        "checkpoint": header.checkpoint,
        "data": header.data,
        "model": header.model,
        "units": header.units,
        "adapted_speakers": header.adapted_speakers,
        "transcribed": transcribed,
        "decoded": bool(decoded),
        "speaker_count": len({record.speaker for record in records} - {None}),
        "utterances": len(records),
        "words": sum(record.words for record in records),
        "skipped": len(header.skipped) + impossible,
        "unreadable": len(header.skipped),
        "impossible": impossible,
        "no_audio": sum(record.no_audio is not None for record in records),
        "log_prob": log_prob,
        "log_prob_unit": "frame" if header.takes_audio else "token",
        "frames": frames,
        **{name: None if reason else value for name, value in totals.perplexities().items()},
        "no_perplexity": reason,
        **totals.counts(),
        "diagnostics": header.diagnostics,
        # An utterance that the decoder gave up on has its words deleted; it is not forgiven.
        **_error_metrics(records if decoded and transcribed else [], header, resample),
    }


def _error_metrics(records: list[Record], header: Header, resample: str) -> Metrics:
    errors = [word_errors(record) for record in records]
    words = sum(errors, Errors())
    by_character = [character_errors(record) for record in records]
    characters = sum(by_character, Errors())
    blocks = block_keys(records, resample)
    interval = rate_interval(sum_by(blocks, errors).values())
    mixed, mixed_interval = words, interval
    if any(map(has_unspaced_script, records)):
        by_script = [mixed_errors(record) for record in records]
        mixed = sum(by_script, Errors())
        mixed_interval = rate_interval(sum_by(blocks, by_script).values())
    speaker_groups = {}
    if records:
        for name, groups in header.speaker_groups.items():
            keys = (groups.get(record.speaker or "", NOT_LISTED) for record in records)
            speaker_groups[name] = _rates_by(keys, errors)
    wrong = sum(counts.total > 0 for counts in errors)
    oracle = [record.oracle_errors for record in records if record.oracle_errors is not None]
    has_oracle = len(oracle) == len(records) and words.length
    oov = [len(record.oov_words) for record in records if record.oov_words is not None]
    oov_counts = Counter(word for record in records for word in record.oov_words or ())
    return {
        "wer": words.rate,
        "oov_words": sum(oov) if oov else None,
        "oov_rate": 100 * sum(oov) / words.length if oov and words.length else None,
        "commonest_oov_words": [word for word, _ in oov_counts.most_common(_MAX_NAMED_WORDS)],
        "oracle_wer": 100 * sum(oracle) / words.length if has_oracle else None,
        "confidence_auc": auc(*judged_words(records)),
        "wer_interval": interval,
        "resampled": resample,
        "cer": characters.rate,
        "cer_interval": rate_interval(sum_by(blocks, by_character).values()),
        "mer": mixed.rate,
        "mer_interval": mixed_interval,
        "ser": 100 * wrong / len(records) if records else None,
        "word_errors": vars(words) if records else None,
        "character_errors": vars(characters) if records else None,
        "mixed_errors": vars(mixed) if records else None,
        "speakers": _rates_by((record.speaker for record in records), errors),
        "speaker_groups": speaker_groups,
    }


def _rates_by(keys: Iterable[str | None], errors: list[Errors]) -> Metrics:
    sums = sum_by(keys, errors)
    sums.pop(None, None)
    return {key: {"wer": counts.rate, **vars(counts)} for key, counts in sorted(sums.items())}


def notes(metrics: Metrics) -> list[str]:
    """Say what the metrics leave out, and why any is missing."""
    found = []
    if metrics["adapted_speakers"] is not None:
        found.append(_adaptation_note(metrics))
    if metrics["unreadable"]:
        found.append(f"Left out of every metric: {counted(metrics['unreadable'], 'utterance')}.")
    if not metrics["transcribed"]:
        found.append("There are no transcripts to compare with, so there is no WER.")
        if metrics["decoded"]:
            found.append("The recognised words are in hyp.txt.")
        return found
    if metrics["no_audio"] and _decoded(metrics):
        found.append(
            f"No audio to decode: {counted(metrics['no_audio'], 'utterance')}, whose words count "
            "as deletions."
        )
    if metrics["oov_words"]:
        found.append(
            f"The decoder cannot produce {metrics['oov_words']:,} of the "
            f"{counted(metrics['words'], 'reference word')} ({show(metrics['oov_rate'])}%), so "
            f"each is an error. The commonest: {', '.join(metrics['commonest_oov_words'])}"
        )
    if metrics["impossible"]:
        but = ", but not the WER" if _decoded(metrics) else ""
        found.append(
            f"Left out of the log-probability and perplexities{but}: "
            f"{counted(metrics['impossible'], 'utterance')} with a word that the model cannot "
            "spell, too little audio, or no imported numerator."
        )
    if metrics["no_perplexity"] and metrics["model"] is not None:
        found.append(f"No perplexity: {metrics['no_perplexity'].rstrip('.')}.")
    elif metrics["unknown"]:
        unit = "word" if metrics["scored_tokens"] is None else "token"
        found.append(
            f"{counted(metrics['unknown'], f'{unit} was', f'{unit}s were')} scored as the unknown "
            f"one ({show(metrics['unknown_rate'])}%), which flatters the perplexity."
        )
    if _decoded(metrics) and metrics["wer"] is None:
        found.append("No WER: the references have no words.")
    return found


def _adaptation_note(metrics: Metrics) -> str:
    adapted, total = len(metrics["adapted_speakers"]), metrics["speaker_count"]
    if not adapted:
        return "Not adapted to any speaker."
    note = f"Adapted to {adapted:,} of {counted(total, 'speaker')}, with no transcripts."
    return note if adapted == total else f"{note} The rest have too little speech."


def system_name(metrics: Metrics) -> str:
    name: str = metrics["checkpoint"]
    return f"{name} (adapted)" if metrics["adapted_speakers"] else name


def error_rates(metrics: Metrics) -> dict[str, str]:
    """The rates to show, and what each counts. In text with spaces the mixed one is the WER."""
    rates = {"wer": "word", "cer": "character"}
    if metrics["mixed_errors"] != metrics["word_errors"]:
        rates["mer"] = "mixed"
    return rates


def _decoded(metrics: Metrics) -> bool:
    return metrics["word_errors"] is not None


def show(value: float | list[float] | None, digits: int = 2) -> str:
    """Format a metric or an interval, or a dash for none."""
    if value is None:
        return "-"
    if isinstance(value, list):
        return " to ".join(show(bound, digits) for bound in value)
    return f"{value:.{digits}{'f' if abs(value) < 1e7 else 'e'}}"


def summary_table(rows: list[Metrics], omitted: Iterable[str] = ()) -> list[list[str]]:
    """Return a heading and a row for each result, without the columns that none has."""
    columns = {
        "system": [system_name(row) or "-" for row in rows],
        "data": [row["data"] for row in rows],
        "WER %": [show(row["wer"]) for row in rows],
        "95% interval": [show(row["wer_interval"]) for row in rows],
        "oracle WER %": [show(row["oracle_wer"]) for row in rows],
        "CER %": [show(row["cer"]) for row in rows],
        "CER interval": [show(row["cer_interval"]) for row in rows],
        "MER %": [show(row["mer"] if "mer" in error_rates(row) else None) for row in rows],
        "log-prob": [show(row["log_prob"], 4) for row in rows],
        "word ppl": [show(row["word_ppl"], 3) for row in rows],
        "token ppl": [show(row["token_ppl"], 3) for row in rows],
        **{name: [str(row[name]) for row in rows] for name in ("utterances", "words", "skipped")},
    }
    for name in omitted:
        del columns[name]
    kept = [[name, *cells] for name, cells in columns.items() if set(cells) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]
