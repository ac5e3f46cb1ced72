"""An evaluation's folder."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.evaluation.comparisons import compare_results, describe
from lfmmi.evaluation.examples import EXAMPLES_FILE, read_clips, read_examples, write_examples
from lfmmi.evaluation.records import RECORDS_FILE, Header, Result, read_records, write_records
from lfmmi.evaluation.report.page import render_index, render_report
from lfmmi.evaluation.summary import Metrics, compute_metrics
from lfmmi.files.atomic import write_text
from lfmmi.files.names import file_name
from lfmmi.files.text import StrPath

_METRICS_FILE = "metrics.json"
_REPORT_FILE = "report.html"


def result_dirs(out_dir: StrPath, headers: Sequence[Header]) -> list[Path]:
    """Give each result a folder: `out_dir/checkpoint/data`, less any level that all share."""
    checkpoints = _folder_names([os.path.splitext(header.checkpoint)[0] for header in headers])
    data = _folder_names([header.data for header in headers])
    folders: list[Path] = []
    for names in zip(checkpoints, data, strict=True):
        folder = Path(out_dir, *names)
        if folder in folders or (len(headers) > 1 and not any(names)):
            folder = Path(out_dir, *names, str(len(folders) + 1))
        folders.append(folder)
    return folders


def _folder_names(paths: list[str]) -> list[str]:
    """Name paths without the folders that all of them are in."""
    parts = [Path(path).parts for path in paths]
    if len(set(parts)) <= 1:
        return [""] * len(paths)
    while all(len(part) > 1 and part[0] == parts[0][0] for part in parts):
        parts = [part[1:] for part in parts]
    names = (re.sub(r"[^\w.+-]+", "_", "-".join(part)) for part in parts)
    return [file_name(name.strip("._-") or "unnamed") for name in names]


def write_results(
    results: Sequence[Result], out_dir: StrPath, *, resample: str = "utterances"
) -> list[Metrics]:
    """Leave each result's records, metrics, transcripts and report, and return the metrics.

    With several results, `out_dir` itself gets a list of their metrics, the paired test of each
    against the best, and a page that links them.
    """
    folders = result_dirs(out_dir, [result.header for result in results])
    # The records cost a forward pass, so they are all stored before anything else can fail.
    for result, folder in zip(results, folders, strict=True):
        if result.header.model is not None:  # Otherwise the user's own files are the records.
            _store(result, folder)
    rows = [compute_metrics(result, resample) for result in results]
    for result, metrics, folder in zip(results, rows, folders, strict=True):
        _write_json(folder / _METRICS_FILE, metrics)
        write_text(folder / _REPORT_FILE, render_report(result, metrics))
    if len(results) > 1:
        comparisons = compare_results(results, rows, "best", resample)
        names = [folder.relative_to(out_dir).as_posix() for folder in folders]
        listing = [{"folder": name, **row} for name, row in zip(names, rows, strict=True)]
        _write_json(Path(out_dir, _METRICS_FILE), {"results": listing, "comparisons": comparisons})
        links = [f"{name}/{_REPORT_FILE}" for name in names]
        tests = describe(comparisons, rows) if comparisons else []
        write_text(Path(out_dir, _REPORT_FILE), render_index(rows, links, tests))
    return rows


def _store(result: Result, folder: Path) -> None:
    write_records(result, folder / RECORDS_FILE)
    if result.examples or result.clips:
        write_examples(result.examples, result.clips, folder / EXAMPLES_FILE)
    else:
        (folder / EXAMPLES_FILE).unlink(missing_ok=True)
    if any(record.hypothesis is not None for record in result.records):
        for name, field in (("hyp.txt", "hypothesis"), ("ref.txt", "reference")):
            lines = ([r.id, *(getattr(r, field) or "").split()] for r in result.records)
            write_text(folder / name, "".join(" ".join(line) + "\n" for line in lines))


def _write_json(path: Path, value: Metrics) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def find_records(path: StrPath) -> list[Path]:
    """Return the record files that `path` stands for: itself, or those of an evaluation folder."""
    if not os.path.isdir(path):
        return [Path(path)]
    # The list of the latest evaluation keeps its order, and passes over what earlier ones left.
    with suppress(OSError, ValueError, KeyError, TypeError):
        listing = json.loads(Path(path, _METRICS_FILE).read_bytes())["results"]
        return [Path(path, row["folder"], RECORDS_FILE) for row in listing]
    for depth in range(4):
        if found := sorted(Path(path).glob("*/" * depth + RECORDS_FILE)):
            return found
    raise InputError(f"{path}: holds no {RECORDS_FILE}. Give the out_dir of an evaluation.")


def read_result(records_path: Path) -> Result:
    """Read records, and the examples beside them."""
    result = read_records(records_path)
    if (examples := records_path.with_name(EXAMPLES_FILE)).exists():
        result.examples, result.clips = read_examples(examples), read_clips(examples)
    return result
