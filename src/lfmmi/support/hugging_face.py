"""Importing `transformers`, which is an extra, and reporting its failures to load a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lfmmi.errors import InputError


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError(
            "A Hugging Face model needs transformers, an extra: pip install 'lfmmi[hf]'."
        ) from None
    return transformers


@contextmanager
def loading(name: str, remedy: str) -> Iterator[None]:
    """Turn any failure of the block into an error that names the model."""
    try:
        yield
    except Exception as error:  # The Hub, JSON, tokenizers and safetensors each have their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{name}: cannot be loaded ({reason}). {remedy}") from None
