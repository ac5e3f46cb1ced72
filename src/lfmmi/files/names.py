"""Users' text as a file's name, or as a table's cell, where it must stay text."""

import csv
import hashlib
import io
from collections.abc import Iterable, Sequence
from urllib.parse import quote

_MAX_NAME_BYTES = 240  # File systems take 255, and a suffix follows.


def file_name(text: str) -> str:
    """A name of its own for each text, within one folder. Most texts are their own."""
    if text in (".", ".."):
        return text.replace(".", "%2E")
    name = quote(text, safe="", errors="surrogateescape") if set(text) & set("/%\0") else text
    if len(data := name.encode(errors="surrogateescape")) <= _MAX_NAME_BYTES:
        return name
    return f"{data[:200].decode(errors='ignore')}-{hashlib.sha256(data).hexdigest()[:16]}"


def tsv(rows: Iterable[Sequence[object]]) -> str:
    """A table for CSV readers and spreadsheets. Give numbers as numbers, since text is guarded."""
    file = io.StringIO()
    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(_cell, r) for r in rows)
    return file.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
