"""Which files belong to an evaluation, and so may be replaced by the next one."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lfmmi.evaluation.examples import EXAMPLES_FILE
from lfmmi.evaluation.records import RECORDS_FILE, Header, read_first_line
from lfmmi.files.names import file_name
from lfmmi.files.outputs import Outputs
from lfmmi.files.text import StrPath

logger = logging.getLogger(__name__)

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
AUDIO_FOLDER = "report_audio"
TRANSCRIPT_FILES = {"hypothesis": "hyp.txt", "reference": "ref.txt"}
RESULT_FILES = (RECORDS_FILE, EXAMPLES_FILE, *TRANSCRIPT_FILES.values())
PAGE_FILES = (METRICS_FILE, REPORT_FILE)
# By the setting that asks for them.
OPTIONAL_FILES = {
    "sweep": ("sweep.json",),
    "save_outputs": ("outputs.ark", "outputs.scp"),
    "lattices": ("lat.ark", "words.txt"),
    "save_graphs": ("den.fst", "num.ark", "num.scp"),
}

_FOR_KALDI = {"lattices", "save_graphs"}
_CLIP_NAME = re.compile(r"[0-9a-f]{16}\.mp3")
# How the reports of every release start.
_REPORT_HEAD = re.compile(
    rb"<!doctype html>.*content=\"default-src 'none'; img-src data:;.*<title>Evaluation", re.DOTALL
)
_MAX_METRICS_BYTES = 1 << 26


def evaluation_outputs(
    inputs: Iterable[StrPath | None] = (), overwrite: bool = False, option: str = "overwrite=true"
) -> Outputs:
    return Outputs(
        "evaluation",
        inputs=inputs,
        overwrite=overwrite,
        option=option,
        is_own=belongs_to_evaluation,
    )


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


def check_folders(
    outputs: Outputs, out_dir: StrPath, headers: Sequence[Header], options: Iterable[str] = ()
) -> None:
    """Before a model runs, refuse if these results would replace a file that they may not.

    Args:
        headers: only their `checkpoint` and `data` matter.
        options: the keys of `OPTIONAL_FILES` that are asked for.
    """
    names = [*RESULT_FILES, *PAGE_FILES]
    names += [name for option in options for name in OPTIONAL_FILES[option]]
    paths = [folder / name for folder in result_dirs(out_dir, headers) for name in names]
    if len(headers) > 1:
        paths += [Path(out_dir, name) for name in PAGE_FILES]
    outputs.check(*paths)


def clear_folder(outputs: Outputs, folder: Path, options: Iterable[str] = ()) -> None:
    """Deal with the optional files of an earlier evaluation, which would pass for this one's."""
    for name in (*OPTIONAL_FILES["sweep"], *OPTIONAL_FILES["save_outputs"]):
        outputs.remove(folder / name)
    # Lattices and graphs are kept, since users go on to work with them in Kaldi.
    for option in sorted(_FOR_KALDI - set(options)):
        names = OPTIONAL_FILES[option]
        if outputs.owns(folder / names[0]):
            logger.warning("%s: %s are not from this evaluation.", folder, " and ".join(names))


def own_files(outputs: Outputs, folder: Path) -> list[str]:
    """The files that a result's records should list as belonging to it."""
    names = [EXAMPLES_FILE, *TRANSCRIPT_FILES.values()]
    names += [name for group in OPTIONAL_FILES.values() for name in group]
    return [name for name in names if outputs.owns(folder / name)]


def clip_path(key: str) -> str:
    """Of an utterance's audio, from the report. An id may hold anything, so it is hashed."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{AUDIO_FOLDER}/{digest[:16]}.mp3"


def belongs_to_evaluation(path: Path) -> bool:
    """Whether an evaluation of any release wrote this file."""
    if path.parent.name == AUDIO_FOLDER:
        return bool(_CLIP_NAME.fullmatch(path.name))
    if path.name == REPORT_FILE:
        return bool(_REPORT_HEAD.match(_head(path, 1024)))
    if path.name == METRICS_FILE:
        return _is_metrics(path)
    header = read_first_line(path.with_name(RECORDS_FILE))
    if header is None:
        return False
    if path.name == RECORDS_FILE:
        return True
    listed = header.get("files")
    return isinstance(listed, list) and path.name in listed


def _is_metrics(path: Path) -> bool:
    with suppress(AttributeError, LookupError, RecursionError, TypeError, ValueError):
        metrics: Any = json.loads(_head(path, _MAX_METRICS_BYTES))
        first = metrics["results"][0] if "results" in metrics else metrics
        return first.keys() >= {"checkpoint", "wer_interval", "word_ppl1", "no_perplexity"}
    return False


def _head(path: Path, count: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(count)
    return b""
