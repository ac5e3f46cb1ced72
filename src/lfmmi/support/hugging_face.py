"""Files of the Hugging Face Hub, importing `transformers`, and reporting failures to load."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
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


def find_file(name: str, file: str) -> Path | None:
    """A file of a folder, or of a name on the Hub, which is downloaded into its cache."""
    if os.path.isdir(name):
        return Path(name, file) if os.path.isfile(Path(name, file)) else None
    if find_spec("huggingface_hub") is None:
        raise InputError("A model on the Hugging Face Hub needs: pip install huggingface_hub.")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception:  # There is no such file, name or connection. `transformers` will say which.
        return None


@contextmanager
def loading(name: str, remedy: str) -> Iterator[None]:
    """Turn any failure of the block into an error that names the model."""
    try:
        yield
    except Exception as error:  # The Hub, JSON, tokenizers and safetensors each have their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{name}: cannot be loaded ({reason}). {remedy}") from None
