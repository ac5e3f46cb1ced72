"""sclite's trn files: `word word ... (id)`, where a reference may offer `{ um / uh / @ }`."""

import re
from collections.abc import Callable, Iterable, Iterator

from lfmmi.errors import InputError
from lfmmi.metrics.edits import Errors

MAX_READINGS = 4096

_ID = re.compile(r"\(\s*([^\s()]+)(?: -?\d+)?\s*\)$")  # Sphinx puts its score after the id.
_TOKEN = re.compile(r"[{}]|[^\s{}]+")
_COMMENT = ";;"
_NO_WORD = "@"


def trn_ids(lines: Iterable[str]) -> set[str]:
    """The ids, or none unless most lines end in one of their own, unlike a note such as (laugh)."""
    said = [line for line in lines if line and not line.startswith(_COMMENT)]
    ids = {found[1] for line in said if (found := _ID.search(line))}
    return ids if 2 * len(ids) > len(said) else set()


def id_first(line: str, where: str) -> str:
    """A stripped line in Kaldi's form. A comment becomes a blank line."""
    if not line or line.startswith(_COMMENT):
        return ""
    if not (found := _ID.search(line)):
        raise InputError(
            f"{where}: the line does not end in an (id), as the others of this trn file do. Add it."
        )
    return f"{found[1]} {line[: found.start()]}".rstrip()


def readings(text: str, where: str) -> list[str]:
    """The texts that a transcript stands for, one for each choice of alternatives."""
    tokens = iter(_TOKEN.findall(text))
    try:
        return [" ".join(words) for words in _sequence(tokens, where, nested=False)[0]]
    except RecursionError:
        raise InputError(f"{where}: its braces are nested too deep. Remove some.") from None


def closest(references: list[str], hypothesis: str, keys: Callable[[str], list[str]]) -> str:
    """The reading with the fewest errors. As in sclite, a substitution is the costliest of them.

    Args:
        keys: gives a text's words in the form in which they are compared.
    """
    if len(references) == 1:
        return references[0]
    heard = keys(hypothesis)

    def cost(reference: str) -> tuple[int, int]:
        errors = Errors.between(keys(reference), heard)
        return errors.total, errors.substitutions

    return min(references, key=cost)


def _sequence(tokens: Iterator[str], where: str, nested: bool) -> tuple[list[list[str]], str]:
    """Read up to the end of an alternative or of the text. Return its readings and that mark."""
    found: list[list[str]] = [[]]
    for token in tokens:
        if nested and token in ("/", "}"):
            return found, token
        if token == "}":
            raise InputError(f"{where}: a }} has no {{. Write alternatives as {{ um / uh / @ }}.")
        if token == "{":
            choices, end = _sequence(tokens, where, nested=True)
            while end == "/":
                more, end = _sequence(tokens, where, nested=True)
                choices += more
                _check_count(len(choices), where)
            _check_count(len(found) * len(choices), where)
            found = [before + choice for before in found for choice in choices]
        elif token != _NO_WORD:
            for words in found:
                words.append(token)
    if nested:
        raise InputError(f"{where}: a {{ has no }}. Write alternatives as {{ um / uh / @ }}.")
    return found, ""


def _check_count(count: int, where: str) -> None:
    if count > MAX_READINGS:
        raise InputError(
            f"{where}: its alternatives give over {MAX_READINGS:,} readings. "
            "Split the utterance, or score it with sclite."
        )
