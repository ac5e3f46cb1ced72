"""Every figure of a result, as `metrics.json` holds them."""

import math
from typing import Any

from lfmmi.evaluation.perplexity import Totals, why_no_perplexity
from lfmmi.evaluation.records import Record, Result
from lfmmi.evaluation.scoring import (
    Errors,
    block_keys,
    character_errors,
    rate_interval,
    sum_by,
    word_errors,
)

Figures = dict[str, Any]


def compute_figures(result: Result, resample: str = "utterances") -> Figures:
    """Return plain values, with None for whatever is not defined. Rates are in per cent."""
    header, records = result.header, result.records
    totals = Totals.of(records)
    reason = why_no_perplexity(result)
    frames = sum(record.frames for record in records if record.log_prob is not None)
    log_prob = math.fsum(record.log_prob or 0.0 for record in records)
    impossible = 0 if header.model is None else len(records) - totals.sentences
    decoded = [record for record in records if record.hypothesis is not None]
    return {
        "checkpoint": header.checkpoint,
        "data": header.data,
        "model": header.model,
        "units": header.units,
        "utterances": len(records),
        "words": sum(record.words for record in records),
        "skipped": len(header.skipped) + impossible,
        "unreadable": len(header.skipped),
        "impossible": impossible,
        "log_prob": log_prob / frames if frames else None,
        "log_prob_unit": "frame" if header.takes_audio else "token",
        "frames": frames,
        **{name: None if reason else value for name, value in totals.perplexities().items()},
        "no_perplexity": reason,
        **totals.counts(),
        "diagnostics": header.diagnostics,
        # An utterance that the decoder gave up on has its words deleted; it is not forgiven.
        **_error_figures(records if decoded else [], resample),
    }


def _error_figures(records: list[Record], resample: str) -> Figures:
    errors = [word_errors(record) for record in records]
    words = sum(errors, Errors())
    characters = sum(map(character_errors, records), Errors())
    speakers = sum_by((record.speaker for record in records), errors)
    speakers.pop(None, None)
    wrong = sum(counts.total > 0 for counts in errors)
    return {
        "wer": words.rate,
        "wer_interval": rate_interval(sum_by(block_keys(records, resample), errors).values()),
        "resampled": resample,
        "cer": characters.rate,
        "ser": 100 * wrong / len(records) if records else None,
        "word_errors": vars(words) if records else None,
        "character_errors": vars(characters) if records else None,
        "speakers": {
            speaker: {"wer": counts.rate, **vars(counts)}
            for speaker, counts in sorted(speakers.items())
        },
    }


def notes(figures: Figures) -> list[str]:
    """Say what the figures leave out, and why any is missing."""
    found = []
    if figures["unreadable"]:
        found.append(f"Left out of every figure: {counted(figures['unreadable'], 'utterance')}.")
    if figures["impossible"]:
        found.append(
            f"Left out of the log-prob and perplexities{', but not the WER' * _decoded(figures)}: "
            f"{counted(figures['impossible'], 'utterance')} that the model cannot spell or fit, "
            "or with no transcript or imported numerator."
        )
    if figures["no_perplexity"] and figures["model"] is not None:
        found.append(f"No perplexity: {figures['no_perplexity'].rstrip('.')}.")
    elif figures["unknown"]:
        unit = "words" if figures["scored_tokens"] is None else "tokens"
        found.append(
            f"{figures['unknown']} {unit} ({show(figures['unknown_rate'])}%) were scored as the "
            "unknown one, which flatters the perplexity."
        )
    if _decoded(figures) and figures["wer"] is None:
        found.append("No WER: the references have no words.")
    return found


def _decoded(figures: Figures) -> bool:
    return figures["word_errors"] is not None


def show(value: float | list[float] | None, digits: int = 2) -> str:
    """Format a figure or an interval, or a dash for none."""
    if value is None:
        return "-"
    if isinstance(value, list):
        return " to ".join(show(bound, digits) for bound in value)
    return f"{value:.{digits}{'f' if abs(value) < 1e7 else 'e'}}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def summary_table(rows: list[Figures]) -> list[list[str]]:
    """Return a heading and a row for each result, without the columns that none has."""
    columns = {
        "system": [row["checkpoint"] or "-" for row in rows],
        "data": [row["data"] for row in rows],
        "WER %": [show(row["wer"]) for row in rows],
        "95% interval": [show(row["wer_interval"]) for row in rows],
        "CER %": [show(row["cer"]) for row in rows],
        "log-prob": [show(row["log_prob"], 4) for row in rows],
        "word ppl": [show(row["word_ppl"], 3) for row in rows],
        "token ppl": [show(row["token_ppl"], 3) for row in rows],
        **{name: [str(row[name]) for row in rows] for name in ("utterances", "words", "skipped")},
    }
    kept = [[name, *cells] for name, cells in columns.items() if set(cells) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]
