"""RETURNN's `learning_rates` file. It is a Python expression, which is parsed and never run."""

import ast
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines

MAX_CHARACTERS = 16 << 20

_KEY = re.compile(r"(?P<data>[^:]+?)_(loss_|score(_|$))(?P<name>.*)")
_FLOATS = {"float", *(f"{module}.float{n}" for module in ("np", "numpy") for n in (32, 64))}
_ERROR_RATES = {"fer", "wer", "cer", "ler", "err", "error", "acc", "accuracy"}
_PERPLEXITY = re.compile(r"ppl|perplexity", re.IGNORECASE)
_LOG_PERPLEXITY = re.compile(r"(log|ln)[_-]?(ppl|perplexity)", re.IGNORECASE)
# In other units than nats a token.
_OTHER_SCALE = re.compile(r"word|log_?(2|10)|bits?($|_)|bp[cw]", re.IGNORECASE)
_SMOOTHED = re.compile(r"smooth|(^|[^a-z])ls([^a-z]|$)")
_SMOOTHING_OPTION = re.compile(r"^[^#]*label_smoothing['\"]?\s*[:=]\s*(0?\.\d*[1-9]|[1-9])")


class Loss(NamedTuple):
    value: float  # Nats a token.
    key: str
    epoch: int


def find_loss(
    path: StrPath, data: str | None, key: str | None = None, epoch: int | None = None
) -> Loss:
    """Return a data set's loss, at `epoch` or else the last that has it.

    Args:
        key: the whole key, or the loss's name within `data`. Needed if there are several.
    """
    epochs = read_learning_rates(path)
    keys = sorted({name for scores in epochs.values() for name in scores if name[:1] != ":"})
    key = _choose_key(path, keys, data, key)
    having = [number for number, scores in epochs.items() if key in scores]
    epoch = max(having) if epoch is None else epoch
    if epoch not in having:
        raise InputError(
            f"{path}: epoch {epoch} has no {key}. Those that do run from {min(having)} to "
            f"{max(having)}."
        )
    value = epochs[epoch][key]
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{path}: {key} is {value} at epoch {epoch}. Choose another --epoch.")
    if key.endswith(":exp") or _is_perplexity(key):
        value = math.log(value) if value > 0 else -math.inf
    return Loss(value, key, epoch)


def _choose_key(path: StrPath, keys: list[str], data: str | None, key: str | None) -> str:
    parts = {match[0]: match for match in map(_KEY.fullmatch, keys) if match}
    of_data = [name for name in parts if data in (None, parts[name]["data"])]
    if key is None:
        wanted = _without_duplicates([name for name in of_data if not _is_error_rate(parts[name])])
    elif key in keys:
        wanted = [key]
    else:
        wanted = [name for name in of_data if parts[name]["name"] == key]
    if not wanted:
        asked = " of ".join(repr(part) for part in (key, data) if part)
        raise InputError(f"{path}: no loss {asked}. Its keys are: {', '.join(keys) or 'none'}.")
    if len(wanted) > 1:
        raise InputError(
            f"{path}: several losses could be meant: {', '.join(wanted)}. Choose one with --key."
        )
    (key,) = wanted
    if key not in parts or _is_error_rate(parts[key]):
        raise InputError(
            f"No perplexity: by its name, {key} is not a cross-entropy. If it is one, give its "
            "value with --loss; if it is a perplexity, with --token-ppl."
        )
    if _PERPLEXITY.search(key) and _OTHER_SCALE.search(parts[key]["name"].replace("subword", "")):
        raise InputError(
            f"By its name, {key} is not over tokens, or not a natural log. Give a token "
            "perplexity with --token-ppl."
        )
    if key not in of_data:
        raise InputError(f"{key} is not a loss of {data!r}. Correct --dataset or --key.")
    return key


def _is_error_rate(key: re.Match[str]) -> bool:
    return not _ERROR_RATES.isdisjoint(re.split(r"[_:/.-]", key["name"]))


def _is_perplexity(key: str) -> bool:
    return bool(_PERPLEXITY.search(key)) and not _LOG_PERPLEXITY.search(key)


def _without_duplicates(keys: list[str]) -> list[str]:
    """Drop the keys that only restate a loss: its `:exp`, and a perplexity beside it."""
    keys = [key for key in keys if not (key.endswith(":exp") and key.removesuffix(":exp") in keys)]
    return [key for key in keys if not _is_perplexity(key)] or keys


def smoothing_evidence(path: StrPath, key: str) -> str | None:
    """Say what suggests that a loss is label-smoothed. The file itself does not record it."""
    if _SMOOTHED.search(key.lower()):
        return f"the name {key}"
    config = Path(path).with_name("returnn.config")
    if config.is_file():
        for number, line in read_lines(config):
            if _SMOOTHING_OPTION.search(line):
                return f"{config}:{number}"
    return None


def read_learning_rates(path: StrPath) -> dict[int, dict[str, Any]]:
    """Return each epoch's scores by key."""
    parts, size, previous = [], 0, 1
    for number, line in read_lines(path):
        parts.append("\n" * (number - previous) + line)  # Errors then name the file's own lines.
        previous = number
        if (size := size + len(parts[-1])) > MAX_CHARACTERS:
            raise _not_scores(path, f"it has over {MAX_CHARACTERS} characters")
    try:
        epochs = _value(ast.parse("".join(parts), mode="eval").body, path)
    except SyntaxError as error:
        raise _not_scores(f"{path}:{error.lineno}", error.msg) from None
    except (RecursionError, MemoryError):
        raise _not_scores(path, "it is nested too deeply") from None
    if not isinstance(epochs, dict) or not all(
        isinstance(epoch, int) and isinstance(scores, _Scores) for epoch, scores in epochs.items()
    ):
        raise _not_scores(path, "expected {1: EpochData(...), ...}")
    return epochs


class _Scores(dict):
    """The `error` of an `EpochData`."""


def _value(node: ast.expr, path: StrPath) -> Any:
    try:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name("nan" | "inf" as name):
                return float(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -_value(operand, path)
            case ast.List(items) | ast.Tuple(items):
                return tuple(_value(item, path) for item in items)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                if all(keys):
                    return {_value(key, path): _value(item, path) for key, item in pairs if key}
            case ast.Call(function, [argument], []) if ast.unparse(function) in _FLOATS:
                return float(_value(argument, path))
            case ast.Call(ast.Name("EpochData"), arguments, keywords):
                listed = [_value(argument, path) for argument in arguments]
                named = {keyword.arg: _value(keyword.value, path) for keyword in keywords}
                scores = named.get("error", listed[1] if len(listed) > 1 else None) or {}
                return _Scores({str(key): score for key, score in scores.items()})
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, OverflowError):
        pass
    raise _not_scores(f"{path}:{node.lineno}", "only plain values and EpochData(...) are allowed")


def _not_scores(where: StrPath, reason: str) -> InputError:
    return InputError(f"{where}: not RETURNN's learning_rates file ({reason}). Check the path.")
