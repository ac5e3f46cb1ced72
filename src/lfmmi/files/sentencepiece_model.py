"""Reading a SentencePiece model."""

from pathlib import Path
from typing import Any

from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath


def read_sentencepiece_model(path: StrPath) -> tuple[Any, bytes]:
    """Return its `SentencePieceProcessor`, and the bytes of the file."""
    from sentencepiece import SentencePieceProcessor

    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(data)
    except (RuntimeError, ValueError, OSError):
        raise InputError(
            f"{path}: not a SentencePiece model. Give the .model file, not the .vocab."
        ) from None
    return processor, data
