"""Score and compare stored evaluations, or files of transcripts, without running a model.

examples:
  lfmmi score EVAL --by-speaker
  lfmmi score EVAL_A EVAL_B             # compare them, against the first
  lfmmi score EVAL --priors priors.txt  # after lfmmi evaluate save_outputs=true
  lfmmi score --ref text --hyp hyp.txt --utt2spk utt2spk --out scored
  lfmmi score --ref ref.trn --hyp hyp.trn
"""

from __future__ import annotations

import argparse
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfmmi.cli.arguments import add_overwrite, command_parser
from lfmmi.errors import InputError

if TYPE_CHECKING:
    from lfmmi.evaluation.records import Result
    from lfmmi.evaluation.summary import Metrics
    from lfmmi.files.outputs import Outputs


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = command_parser("score", __doc__)
    add = parser.add_argument
    add("records", nargs="*", metavar="EVAL", help="an evaluation's folder, or its records.jsonl")
    add("--ref", metavar="FILE", help="the true transcripts, as `id word ...` or `word ... (id)`")
    add(
        "--hyp",
        metavar="FILE",
        nargs="+",
        action="extend",
        help="the recognised words, a file for each system",
    )
    add(
        "--utt2spk",
        metavar="FILE",
        help="lines of `id speaker` for --ref; files beside it such as spk2gender are read too",
    )
    add(
        "--missing",
        choices=["error", "empty", "skip"],
        default="error",
        help="what to do about a reference with no line in --hyp: stop, count its words as "
        "deleted, or leave it out (default: error)",
    )
    add(
        "--resample",
        choices=["utterances", "speakers"],
        default="utterances",
        help="whether confidence intervals allow for other utterances, or for other speakers "
        "(default: utterances)",
    )
    add(
        "--against",
        choices=["first", "best"],
        default="first",
        help="the baseline that each result is compared with (default: first)",
    )
    add("--normalize", action="store_true", help="ignore case, punctuation and tags")
    add("--by-speaker", action="store_true", help="also print the WER of each speaker and group")
    add("--out", metavar="DIR", help="write metrics.json and report.html here")
    add(
        "--priors",
        metavar="FILE",
        help="write how often the network predicts each class on average, as a Kaldi vector",
    )
    add("--json", action="store_true", help="print every metric as JSON")
    add_overwrite(parser)
    args = parser.parse_args(argv)
    if bool(args.ref) != bool(args.hyp) or not (args.records or args.ref):
        parser.error("give an evaluation's folder, or both --ref and --hyp")
    if args.utt2spk and not args.ref:
        parser.error("--utt2spk goes with --ref; records hold their speakers")
    return args


def main(argv: list[str]) -> None:
    args = _parse(argv)

    from lfmmi.evaluation.comparisons import compare_results, describe
    from lfmmi.evaluation.folder import evaluation_outputs
    from lfmmi.evaluation.results import find_records, read_result, write_results
    from lfmmi.evaluation.summary import compute_metrics
    from lfmmi.evaluation.tables import print_table
    from lfmmi.evaluation.transcripts import read_transcripts

    paths = [path for given in args.records for path in find_records(given)]
    results = [read_result(path) for path in paths]
    if args.ref:
        results += read_transcripts(args.ref, args.hyp, args.utt2spk, args.missing, args.normalize)
    # Stored names are short, and one checkpoint with two decoders is two systems. Only their
    # folders tell such results apart.
    if len({(result.header.checkpoint, result.header.data) for result in results}) < len(results):
        for result, path in zip(results, paths, strict=False):
            if not args.out or Path(args.out).resolve() not in path.resolve().parents:
                result.header.checkpoint = str(path.parent)
    if args.normalize:
        if args.out and any(Path(args.out).resolve() in path.resolve().parents for path in paths):
            raise InputError(f"--out {args.out}: its records would be replaced. Choose another.")
        results = list(map(_normalized, results))
    inputs = [*paths, args.ref, *(args.hyp or ()), args.utt2spk]
    outputs = evaluation_outputs(inputs, args.overwrite, "--overwrite")
    stored = _check_out(args.out, results, paths, outputs) if args.out else []
    if args.priors:
        _write_priors(paths, args.priors, inputs, args.overwrite)
    if args.out:
        rows = write_results(results, args.out, outputs, resample=args.resample, stored=stored)
    else:
        rows = [compute_metrics(result, args.resample) for result in results]
    comparisons = compare_results(results, rows, args.against, args.resample)
    if args.json:
        print(json.dumps({"results": rows, "comparisons": comparisons}, indent=2))
        return
    print_table(rows)
    for row in rows:
        if row["wer"] is not None or row["diagnostics"]:
            _print_details(row, args.by_speaker)
    for paragraph in describe(comparisons, rows):
        print(f"\n{paragraph}")


def _check_out(out: str, results: list[Result], paths: list[Path], outputs: Outputs) -> list[Path]:
    """Refuse what may not be written. Return the folders whose own records are being scored."""
    from lfmmi.evaluation.folder import PAGE_FILES, RESULT_FILES, result_dirs
    from lfmmi.evaluation.records import RECORDS_FILE

    folders = result_dirs(out, [result.header for result in results])
    stored = [
        folder
        for folder, path in zip(folders, paths, strict=False)
        if os.path.realpath(folder / RECORDS_FILE) == os.path.realpath(path)
    ]
    files = [
        folder / name for folder in dict.fromkeys([Path(out), *folders]) for name in PAGE_FILES
    ]
    for folder in folders[: len(paths)]:
        if folder not in stored:
            files += [folder / name for name in RESULT_FILES]
    outputs.check(*files)
    return stored


def _write_priors(paths: list[Path], target: str, inputs: list[Any], overwrite: bool) -> None:
    from lfmmi.evaluation.passes.outputs import ARCHIVE, label_priors
    from lfmmi.files.outputs import Outputs

    if len(paths) != 1:
        raise InputError(f"--priors takes one stored result, not {len(paths)}. Give its folder.")
    folder = paths[0].parent
    outputs = Outputs("priors", inputs=[*inputs, folder / ARCHIVE], overwrite=overwrite)
    outputs.check(target)
    numbers = " ".join(f"{prior:.7g}" for prior in label_priors(folder))
    outputs.write_text(target, f"[ {numbers} ]\n")


def _normalized(result: Result) -> Result:
    """Normalise both texts, and drop all that was computed for the original words."""
    from lfmmi.text.normalize import normalize_text

    records = [
        replace(
            record,
            reference=normalize_text(record.reference),
            hypothesis=record.hypothesis and normalize_text(record.hypothesis),
            confidences=[],
            oov_words=None,
            oracle_errors=None,
        )
        for record in result.records
    ]
    header = replace(result.header, no_perplexity="the text was normalised after it was scored")
    return replace(result, header=header, records=records)


def _print_details(row: Metrics, by_speaker: bool) -> None:
    """The lines that Kaldi's scripts read, and perhaps a table for each way to group speakers."""
    from lfmmi.evaluation.summary import error_rates, show
    from lfmmi.evaluation.tables import print_cells

    print(f"\n{row['checkpoint']} on {row['data']}")
    for line in row["diagnostics"]:
        print(line)
    if row["wer"] is None:
        return
    for name, unit in error_rates(row).items():
        counts = row[f"{unit}_errors"]
        ins, dels, subs = (counts[kind] for kind in ("insertions", "deletions", "substitutions"))
        print(
            f"%{name.upper()} {show(row[name])} [ {ins + dels + subs} / {counts['length']}, "
            f"{ins} ins, {dels} del, {subs} sub ]"
        )
    print(f"%SER {show(row['ser'])}")
    if by_speaker and row["speakers"]:
        kinds = ("utterances", "length", "substitutions", "deletions", "insertions")
        for name, groups in [("speaker", row["speakers"]), *row["speaker_groups"].items()]:
            cells = [
                [group, show(counts["wer"]), *(str(counts[kind]) for kind in kinds)]
                for group, counts in groups.items()
            ]
            print_cells([[name, "WER %", "utterances", "words", "sub", "del", "ins"], *cells])
    elif by_speaker:
        print("The speakers are unknown. Give --utt2spk.")
