"""Compute perplexity per token and per word, with the counts behind them.

Word perplexity can be compared between models that have different units. ppl1
is word perplexity without counting the ends of sentences.

examples:
  lfmmi perplexity --records EVAL
  lfmmi perplexity --checkpoint runs/lm/final.ckpt --text test.txt
  lfmmi perplexity --arpa lm.arpa.gz --text data/test/text --ids
  lfmmi perplexity --returnn learning_rates --dataset dev --text dev.txt --sentencepiece spm.model
  lfmmi perplexity --loss 3.0 --tokens 1300 --words 1000 --sentences 100
"""

import argparse
import json
import math
from dataclasses import replace
from typing import Any

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.errors import InputError
from lfmmi.evaluation.lm import returnn, segmenters
from lfmmi.evaluation.lm.text_scores import (
    TextScore,
    TokenizedSentence,
    count_text,
    read_sentences,
    score_with_arpa,
    score_with_checkpoint,
)
from lfmmi.evaluation.perplexity import Totals, caveat, why_no_perplexity
from lfmmi.evaluation.summary import show

_TEXT = {"text", "ids"}
_SPLITTING = {"sentencepiece", "bpe_codes", "units", "vocabulary"}
_COUNTS = {"tokens", "words", "sentences"}
_FOREIGN = {*_TEXT, *_SPLITTING, *_COUNTS, "no_end_symbol", "label_smoothing"}
# The options that mean something with each source.
_SOURCES = {
    "records": set(),
    "checkpoint": _TEXT | {"imports"},
    "arpa": _TEXT | (_SPLITTING - {"vocabulary"}),
    "returnn": _FOREIGN | {"dataset", "key", "epoch"},
    "loss": _FOREIGN,
    "token_ppl": _FOREIGN,
}


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("perplexity", __doc__)
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_imports(parser)
    sources = parser.add_argument_group("the source")
    add = sources.add_mutually_exclusive_group(required=True).add_argument
    add("--records", metavar="EVAL", help="an evaluation's folder, or its records.jsonl")
    add("--checkpoint", metavar="FILE", help="a checkpoint of model=lm")
    add("--arpa", metavar="FILE", help="an n-gram language model, as an ARPA file")
    add("--returnn", metavar="FILE", help="RETURNN's learning_rates file")
    add("--loss", type=float, metavar="NATS", help="a cross-entropy per token, to convert")
    add("--token-ppl", type=float, metavar="PPL", help="a perplexity per token, to convert")

    text = parser.add_argument_group("the text, and how the model split it")
    text.add_argument(
        "--text",
        metavar="FILE",
        help="one sentence on each line, which may be split into subwords with @@ or ▁",
    )
    text.add_argument("--ids", action="store_true", help="each line starts with an id")
    add = text.add_mutually_exclusive_group().add_argument
    add("--sentencepiece", metavar="FILE", help="split the text with this SentencePiece model")
    add("--bpe-codes", metavar="FILE", help="split the text with these codes of subword-nmt")
    add(
        "--units",
        choices=["words", "characters"],
        help="split the text into these; a space is a character",
    )
    text.add_argument("--vocabulary", metavar="FILE", help="the tokens that the model knows")

    add = parser.add_argument_group("another toolkit's loss").add_argument
    add(
        "--tokens",
        type=int,
        metavar="M",
        help="the number of tokens, without end symbols, if no --text",
    )
    add("--words", type=int, metavar="W", help="the number of words, if no --text")
    add("--sentences", type=int, metavar="S", help="the number of sentences, if no --text")
    add("--no-end-symbol", action="store_true", help="the loss does not score sentence ends")
    add("--label-smoothing", type=float, metavar="X", help="the smoothing in the loss, if known")
    add("--dataset", metavar="NAME", help="RETURNN's name for the data set, such as dev")
    add("--key", help="which of RETURNN's losses to read")
    add("--epoch", type=int, help="which epoch (default: the last that has the key)")
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_args(argv)
    given = {name for name, value in vars(args).items() if value is not None and value is not False}
    (source,) = given & _SOURCES.keys()
    allowed = _SOURCES[source] - (_COUNTS if args.text else _TEXT | _SPLITTING)
    has_counts = given & allowed >= _COUNTS
    if source != "records" and not args.text and not has_counts:
        counts = ", or --tokens, --words and --sentences" if allowed >= _COUNTS else ""
        parser.error(f"give --text{counts}")
    if extra := sorted(given - allowed - {source, "json"}):
        parser.error(f"--{extra[0].replace('_', '-')} has no use with the other options")
    return args


def main(argv: list[str]) -> int:
    args = _parse(argv)
    if args.records is not None:
        rows = _from_records(args.records)
    elif args.checkpoint is not None:
        from lfmmi.cli.imports import import_modules

        import_modules(vars(args))
        sentences = read_sentences(args.text, None, ids=args.ids)
        rows = [_row(args.checkpoint, score_with_checkpoint(args.checkpoint, sentences))]
    elif args.arpa is not None:
        from lfmmi.lm.load import read_arpa

        sentences = _read_text(args)[0]
        rows = [_row(args.arpa, score_with_arpa(read_arpa(args.arpa), sentences))]
    else:
        rows = [_from_loss(args)]
    if args.json:
        print(json.dumps(rows[0] if len(rows) == 1 else {"results": rows}, indent=2))
    else:
        print("\n\n".join(map(_describe, rows)))
    return int(any(row["no_perplexity"] for row in rows))


def _from_records(folder: str) -> list[dict[str, Any]]:
    from lfmmi.evaluation.records import read_records
    from lfmmi.evaluation.results import find_records

    rows = []
    for result in map(read_records, find_records(folder)):
        header, totals = result.header, Totals.of(result.records)
        score = TextScore(totals, len(header.skipped) + len(result.records) - totals.sentences)
        if (reason := why_no_perplexity(result)) is None:
            score.notes.append(caveat(header))
        rows.append(_row(f"{header.checkpoint} on {header.data}", score, reason))
    return rows


def _read_text(args: argparse.Namespace) -> tuple[list[TokenizedSentence], set[str] | None]:
    vocabulary = segmenters.read_vocabulary(args.vocabulary) if args.vocabulary else None
    segmenter: segmenters.Segmenter | None = None
    if args.sentencepiece:
        segmenter, pieces = segmenters.read_sentencepiece(args.sentencepiece)
        vocabulary = vocabulary or pieces
    elif args.bpe_codes:
        segmenter = segmenters.BpeCodes(args.bpe_codes, vocabulary)
    elif args.units:
        segmenter = segmenters.characters if args.units == "characters" else list
    sentences = read_sentences(args.text, segmenter, ids=args.ids)
    is_split = any(sentence.tokens != sentence.words for sentence in sentences)
    if not (args.arpa or segmenter or is_split):
        raise InputError(
            f"{args.text}: no word is split with @@ or ▁, so its tokens are unknown. Give "
            "--sentencepiece, --bpe-codes or --units."
        )
    return sentences, vocabulary


def _from_loss(args: argparse.Namespace) -> dict[str, Any]:
    notes, evidence = [], None
    if args.returnn is not None:
        loss, key, epoch = returnn.find_loss(args.returnn, args.dataset, args.key, args.epoch)
        source = f"{key} at epoch {epoch} of {args.returnn}"
        if args.label_smoothing is None:
            evidence = returnn.smoothing_evidence(args.returnn, key)
        if key.startswith("train_"):
            notes.append("A training loss is averaged over an epoch of changing weights.")
    elif args.loss is not None:
        loss, source = args.loss, f"a loss of {args.loss:g}"
    else:
        loss = math.log(args.token_ppl) if args.token_ppl > 0 else math.nan
        source = f"a token perplexity of {args.token_ppl:g}"
    if args.label_smoothing or evidence:
        remedy = "Compute the loss again without smoothing."
        if evidence:
            remedy = f"That is judged by {evidence}; if it is wrong, give --label-smoothing 0."
        raise InputError(f"No perplexity: a label-smoothed loss is not a log-probability. {remedy}")
    if not 0 <= loss < math.inf:
        raise InputError(
            f"No perplexity: {source} is not that of a probability. A loss is finite and at "
            "least 0, and a perplexity at least 1."
        )
    if args.text:
        totals = count_text(*_read_text(args))
    elif min(args.tokens, args.words, args.sentences) > 0:
        totals = Totals(0.0, args.words, args.sentences, args.tokens)
    else:
        raise InputError("--tokens, --words and --sentences must each be at least 1.")
    end_scored = not args.no_end_symbol
    counted = "with" if end_scored else "without"
    notes.append(f"The loss is taken as unsmoothed, in nats a token, {counted} the end symbol.")
    num_scored = (totals.tokens or 0) + (totals.sentences if end_scored else 0)
    totals = replace(totals, log_prob=-loss * num_scored, end_scored=end_scored)
    return _row(source, TextScore(totals, notes=notes))


def _row(source: str, score: TextScore, reason: str | None = None) -> dict[str, Any]:
    perplexities = score.totals.perplexities()
    if not score.totals.sentences:
        reason = reason or "no sentence could be scored"
    elif perplexities["word_ppl"] is None:
        reason = reason or "it is not a finite floating-point number"
    return {
        "source": source,
        **{name: None if reason else value for name, value in perplexities.items()},
        "known_word_ppl": score.known_word_ppl,
        "no_perplexity": reason,
        **score.totals.counts(),
        "skipped": score.skipped,
        "notes": score.notes,
    }


def _describe(row: dict[str, Any]) -> str:
    if row["no_perplexity"]:
        reason = f"No perplexity: {row['no_perplexity'].rstrip('.')}."
        return "\n".join([row["source"], reason, *row["notes"]])
    unknown = f"{row['unknown']} ({show(row['unknown_rate'])}%)"
    values = {
        "token perplexity": show(row["token_ppl"]),
        "word perplexity": show(row["word_ppl"]),
        "word ppl1": show(row["word_ppl1"]),
        "known words' ppl": row["known_word_ppl"] and show(row["known_word_ppl"]),
        "log-prob (nats)": f"{row['total_log_prob']:.2f}",
        "tokens": row["scored_tokens"],
        "words": row["scored_words"],
        "sentences": row["scored_sentences"],
        "unknown": "not known without a --vocabulary" if row["unknown"] is None else unknown,
        "skipped": row["skipped"],
    }
    lines = [f"  {name:<18}{value}" for name, value in values.items() if value is not None]
    return "\n".join([row["source"], *lines, *row["notes"]])
