"""Common Voice's tables, such as `train.tsv`, whose audio is in `clips/` beside them.

Only tabs separate the fields. A quotation mark is part of its sentence, and may be unmatched, so a
CSV reader would join lines together.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lfmmi.audio.folders import is_recording
from lfmmi.data.corpus import Problems
from lfmmi.data.sources.listing import Line, locate
from lfmmi.files.text import read_lines
from lfmmi.support.wording import counted

# How pandas or a spreadsheet saves a field that holds quotation marks.
_ESCAPED = re.compile(r'"(?:[^"]*"")+[^"]*"')


def is_common_voice_header(line: str) -> bool:
    columns = _columns(line)
    return "path" in columns and "sentence" in columns


def read_common_voice(table: Path, problems: Problems) -> Iterator[Line]:
    lines = read_lines(table)
    _, header = next(lines)
    columns = _columns(header)
    all_quoted = header.startswith('"')
    for number, line in lines:
        if line == header:  # Tables were joined with cat.
            continue
        where = f"{table}:{number}"
        fields = [_unescaped(field.strip(), all_quoted) for field in line.split("\t")]
        # Empty fields have been stripped from both ends of the line.
        if columns[:2] == ["client_id", "path"] and is_recording(fields[0]):
            fields.insert(0, "")
        row = dict(zip(columns, fields, strict=False))
        if len(fields) > len(columns):
            problems.error(
                f"{where}: has {counted(len(fields), 'field')}, but there are {len(columns)} "
                "columns. Remove any tab inside a sentence."
            )
        elif not row.get("path") or not (row.get("sentence") or is_recording(row["path"])):
            problems.error(f"{where}: names no clip. If a sentence spans two lines, join them.")
        else:
            path = _clip(row["path"], table)
            yield Line(where, path, row.get("sentence") or None, row.get("client_id"))


def _columns(header: str) -> list[str]:
    names = [name.strip(' "').lower().replace(" ", "_") for name in header.split("\t")]
    if "sentence" not in names:  # Mozilla's description of the tables calls it text.
        names = ["sentence" if name == "text" else name for name in names]
    return names


def _unescaped(field: str, all_quoted: bool) -> str:
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"'
    if is_quoted and (all_quoted or _ESCAPED.fullmatch(field)):
        return field[1:-1].replace('""', '"')
    return field


def _clip(name: str, table: Path) -> str:
    if not os.path.splitext(name)[1]:  # As in the first releases.
        name += ".mp3"
    return locate(name, table, table.absolute().parent / "clips")
