"""Writing an evaluation's folder, and reading it again."""

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.evaluation.comparisons import compare_results
from lfmmi.evaluation.examples import EXAMPLES_FILE, read_clips, read_examples, write_examples
from lfmmi.evaluation.folder import (
    AUDIO_FOLDER,
    METRICS_FILE,
    REPORT_FILE,
    TRANSCRIPT_FILES,
    clip_path,
    evaluation_outputs,
    own_files,
    result_dirs,
)
from lfmmi.evaluation.paths import without_absolute_paths
from lfmmi.evaluation.records import RECORDS_FILE, Header, Result, read_records, write_records
from lfmmi.evaluation.report.index import render_index
from lfmmi.evaluation.report.page import render_report
from lfmmi.evaluation.summary import Metrics, compute_metrics
from lfmmi.files.atomic import atomic_path
from lfmmi.files.outputs import Outputs
from lfmmi.files.text import StrPath


def write_results(
    results: Sequence[Result],
    out_dir: StrPath,
    outputs: Outputs | None = None,
    *,
    resample: str = "utterances",
    stored: Collection[Path] = (),
) -> list[Metrics]:
    """Leave each result's records, metrics, transcripts and report, and return the metrics.

    With several results, `out_dir` itself gets a list of their metrics, the paired test of each
    against the best, and a page that links them.

    Args:
        outputs: from `evaluation_outputs`.
        stored: folders that hold their result's records already, which are left as they are.
    """
    outputs = outputs or evaluation_outputs()
    given = [result.header for result in results]
    folders = result_dirs(out_dir, given)
    headers = without_absolute_paths(given)
    shown = [
        replace(result, header=header) for result, header in zip(results, headers, strict=True)
    ]
    # The records cost a forward pass, so they are all stored before anything else can fail.
    for result, folder in zip(shown, folders, strict=True):
        if result.header.model is not None and folder not in stored:
            _store(result, folder, outputs)
    rows = []
    for result, header, folder in zip(shown, given, folders, strict=True):
        metrics = compute_metrics(result, resample)
        if header.model is None:  # The user's own files are the records, so their names are kept.
            metrics |= _names(header)
        rows.append(metrics)
        _write_json(folder / METRICS_FILE, metrics, outputs)
        _write_clips(result.clips, folder, outputs)
        outputs.write_text(folder / REPORT_FILE, render_report(result, metrics))
    if len(results) > 1:
        names = [folder.relative_to(out_dir).as_posix() for folder in folders]
        _write_index(shown, rows, names, Path(out_dir), outputs, resample)
    return rows


def _names(header: Header) -> dict[str, str]:
    return {"checkpoint": header.checkpoint, "data": header.data}


def _store(result: Result, folder: Path, outputs: Outputs) -> None:
    """The records come last, since they list the files that belong to them."""
    if result.examples:
        with outputs.writing(folder / EXAMPLES_FILE):
            write_examples(result.examples, folder / EXAMPLES_FILE)
    else:
        outputs.remove(folder / EXAMPLES_FILE)
    decoded = any(record.hypothesis is not None for record in result.records)
    for field, name in TRANSCRIPT_FILES.items():
        if decoded:
            lines = (
                [record.id, *(getattr(record, field) or "").split()] for record in result.records
            )
            outputs.write_text(folder / name, "".join(" ".join(line) + "\n" for line in lines))
        else:
            outputs.remove(folder / name)
    with outputs.writing(folder / RECORDS_FILE):
        write_records(result, folder / RECORDS_FILE, own_files(outputs, folder))


def _write_clips(clips: dict[str, bytes], folder: Path, outputs: Outputs) -> None:
    """Leave these recordings, and none of an earlier evaluation."""
    wanted = {folder / clip_path(key): clip for key, clip in clips.items()}
    for path in set((folder / AUDIO_FOLDER).glob("*.mp3")) - wanted.keys():
        outputs.remove(path)
    for path, clip in wanted.items():
        with outputs.writing(path), atomic_path(path) as partial:
            partial.write_bytes(clip)
    with suppress(OSError):  # It goes only if it is empty.
        (folder / AUDIO_FOLDER).rmdir()


def _write_index(
    results: Sequence[Result],
    rows: list[Metrics],
    names: list[str],
    out_dir: Path,
    outputs: Outputs,
    resample: str,
) -> None:
    comparisons = compare_results(results, rows, "best", resample)
    listing = [{"folder": name, **row} for name, row in zip(names, rows, strict=True)]
    _write_json(out_dir / METRICS_FILE, {"results": listing, "comparisons": comparisons}, outputs)
    shown = [row | _names(result.header) for row, result in zip(rows, results, strict=True)]
    if shown != rows:
        comparisons = compare_results(results, shown, "best", resample)
    links = [f"{name}/{REPORT_FILE}" for name in names]
    outputs.write_text(out_dir / REPORT_FILE, render_index(shown, links, comparisons))


def _write_json(path: Path, value: Metrics, outputs: Outputs) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    outputs.write_text(path, text + "\n")


def find_records(path: StrPath) -> list[Path]:
    """Return the record files that `path` stands for: itself, or those of an evaluation folder."""
    if not os.path.isdir(path):
        return [Path(path)]
    # The list of the latest evaluation keeps its order, and passes over what earlier ones left.
    with suppress(OSError, ValueError, KeyError, TypeError):
        listing = json.loads(Path(path, METRICS_FILE).read_bytes())["results"]
        return [Path(path, row["folder"], RECORDS_FILE) for row in listing]
    for depth in range(4):
        if found := sorted(Path(path).glob("*/" * depth + RECORDS_FILE)):
            return found
    raise InputError(f"{path}: holds no {RECORDS_FILE}. Give the out_dir of an evaluation.")


def read_result(records_path: Path) -> Result:
    """Read records, and the examples and recordings beside them."""
    result, folder = read_records(records_path), records_path.parent
    if (examples := folder / EXAMPLES_FILE).exists():
        # Only a chain model has diagnostics.
        result.examples = read_examples(examples, of_chain_model=bool(result.header.diagnostics))
        result.clips = read_clips(examples)
    if (folder / AUDIO_FOLDER).is_dir():
        for record in result.records:
            with suppress(OSError):
                result.clips[record.id] = (folder / clip_path(record.id)).read_bytes()
    return result
