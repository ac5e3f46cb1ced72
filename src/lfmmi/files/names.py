"""Users' text as a file's name, or as a table's cell, where it must stay text."""

import csv
import hashlib
import io
from collections.abc import Iterable, Sequence
from urllib.parse import quote

_MAX_NAME_BYTES = 240  # File systems take 255, and a suffix follows.


def file_name(text: str) -> str:
    """A file name that differs for each text and leaves no folder. Most texts are unchanged."""
    if text in (".", ".."):
        return text.replace(".", "%2E")
    name = quote(text, safe="", errors="surrogateescape") if set(text) & set("/%\0") else text
    if len(data := name.encode(errors="surrogateescape")) <= _MAX_NAME_BYTES:
        return name
    return f"{data[:200].decode(errors='ignore')}-{hashlib.sha256(data).hexdigest()[:16]}"


def tsv(rows: Iterable[Sequence[object]]) -> str:
    """A table that is safe in a spreadsheet. Pass numbers as numbers: "-1" would be escaped."""
    file = io.StringIO()
    writer = csv.writer(file, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_cell, row) for row in rows)
    return file.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value
