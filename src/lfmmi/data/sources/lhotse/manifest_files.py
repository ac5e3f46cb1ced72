"""Finding and reading Lhotse's manifest files, as plain dictionaries.

Lhotse's own reader would run a path such as `pipe:...`, and names no line in its errors.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lfmmi.data.corpus import Problems
from lfmmi.data.sources.lhotse import shar
from lfmmi.data.sources.lhotse.cutsets import cutset_entries
from lfmmi.data.sources.lhotse.entries import checked
from lfmmi.data.sources.request import as_path
from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.text import read_lines, read_whole

_SUFFIXES = (".jsonl", ".json", ".yaml", ".yml")


def manifest_entries(
    value: Any, key: str, cache_dir: Path, problems: Problems
) -> Iterator[tuple[Path, str, Any]]:
    """Yield the file, `file:line` and value of each entry.

    `value` is a manifest, a folder of them, a Shar folder, a `CutSet`, or a list of these.
    """
    parts = value if isinstance(value, list | tuple) else [value]
    for part in parts:
        if hasattr(part, "to_dicts"):
            for where, entry in cutset_entries(part, key, cache_dir):
                yield Path(key), where, entry
            continue
        for path in _files(as_path(part, key), alone=len(parts) == 1):
            try:
                shard = shar.Shard(path) if shar.is_shard(path) else None
                for where, entry in _read(path, problems):
                    if shard is not None:
                        with checked(where, problems):
                            shard.fill(entry)
                    yield path, where, entry
            except InputError as error:
                problems.error(str(error))


def files_read(value: Any) -> list[Path] | None:
    """Every file that `manifest_entries` would open. None for a CutSet, or for a bad path."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(hasattr(part, "to_dicts") for part in parts):
        return None
    try:
        found = [path for part in parts for path in _files(as_path(part, ""), len(parts) == 1)]
        folders = dict.fromkeys(path.parent for path in found if shar.is_shard(path))
        return found + [path for folder in folders for path in sorted(folder.glob("*.tar"))]
    except (InputError, OSError):
        return None


def holds_manifests(folder: Path) -> bool:
    """Whether it is a Shar folder, or has manifests under Lhotse's usual names."""
    try:
        return bool(shar.shards(folder) or _manifests_in(folder))
    except OSError as error:
        raise unreadable(folder, error) from None


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _manifests_in(folder: Path) -> list[Path]:
    manifests = filter(_is_manifest, sorted(folder.iterdir()))
    found = {path.name.split(".")[0]: path for path in manifests}
    for names in (["cuts"], ["recordings", "supervisions"]):
        if all(name in found for name in names):
            return [found[name] for name in names]
    return []


def _files(path: Path, alone: bool) -> list[Path]:
    """The manifests that a path stands for. One that is `alone` brings its other half."""
    if path.is_dir():
        if found := shar.shards(path) or _manifests_in(path):
            return found
        raise InputError(
            f"{path}: holds neither cuts.jsonl.gz, nor recordings.jsonl.gz and "
            "supervisions.jsonl.gz, nor a Shar archive. Name the manifests themselves. A Kaldi "
            "data directory needs wav.scp or feats.scp, and data=kaldi or data=auto."
        )
    # Lhotse's recipes name the two halves alike.
    for this, other in (("supervisions", "recordings"), ("recordings", "supervisions")):
        if alone and this in path.name and "cuts" not in path.name:
            sibling = path.with_name(path.name.replace(this, other))
            if sibling.is_file():
                return [sibling, path]
    return [path]


def _is_manifest(path: Path) -> bool:
    return _suffix(path) in _SUFFIXES


def _read(path: Path, problems: Problems) -> Iterator[tuple[str, Any]]:
    if _suffix(path) in _SUFFIXES[1:]:
        for number, entry in enumerate(_read_whole(path), 1):
            yield f"{path}: entry {number}", entry
        return
    for number, line in read_lines(path):
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError) as error:
            problems.error(
                f"{path}:{number}: not a line of JSON ({getattr(error, 'msg', error)}). "
                "Write the manifest again with Lhotse."
            )
        else:
            yield f"{path}:{number}", entry


def _read_whole(path: Path) -> list[Any]:
    import yaml

    text = read_whole(path)
    try:
        entries = json.loads(text) if _suffix(path) == ".json" else yaml.safe_load(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        said = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path}: cannot be read as a manifest ({said}). If each line is an entry, "
            "name it .jsonl. NeMo's manifests need data=auto."
        ) from None
    if not isinstance(entries, list):
        raise InputError(f"{path}: a Lhotse manifest is a list of entries, and this is not.")
    return entries
