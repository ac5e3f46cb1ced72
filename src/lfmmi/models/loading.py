"""Opening a model of any sort: a checkpoint, an exported folder, or `hf:NAME`."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from lfmmi.errors import InputError
from lfmmi.files.missing import path_advice
from lfmmi.files.text import StrPath
from lfmmi.models import exported
from lfmmi.support.hugging_face import find_file, loading

if TYPE_CHECKING:
    import torch

    from lfmmi.models.checkpoint import System

_HUB_PREFIX = "hf:"


def open_model(source: StrPath) -> System | exported.ExportedModel:
    """Either has a `network`. Only a `System` loads torch."""
    if (folder := _exported_folder(os.fspath(source))) is not None:
        return exported.read_export(folder)
    if find_spec("torch") is None:
        advice = path_advice(source, "Give a folder that `lfmmi export` wrote.")
        raise InputError(
            f"{source}: no exported model was found there, and any other needs torch, which is "
            f"not installed. {advice}"
        )
    from lfmmi.models.checkpoint import load_checkpoint

    return load_checkpoint(source)


def open_acoustic_model(
    source: StrPath, device: str | torch.device
) -> System | exported.ExportedModel:
    """`open_model`, for one that takes audio, on a device."""
    opened = open_model(source)
    if isinstance(opened, exported.ExportedModel):
        if str(device) != "cpu":
            raise InputError(f"An export runs on the CPU. For {device}, load its checkpoint.")
        return opened
    if not opened.model.takes_audio:
        raise InputError(f"{source}: a language model. Give an acoustic model's checkpoint.")
    try:
        opened.model.to(device)
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"The device {device!r} cannot be used ({error}). Try 'cpu'.") from None
    return opened


def _exported_folder(source: str) -> Path | None:
    name = source
    if source.startswith(_HUB_PREFIX):
        name = os.path.expanduser(source.removeprefix(_HUB_PREFIX))
        if not os.path.isdir(name):
            return _download(name)
    parent, last = os.path.split(name)
    if last in exported.FILES and os.path.isfile(os.path.join(parent, exported.MANIFEST)):
        raise InputError(f"{source}: is one file of an exported model. Give its folder.")
    marks = (exported.MANIFEST, exported.DESCRIPTION, "network.onnx")  # Any of them may be lost.
    return Path(name) if any(os.path.exists(os.path.join(name, mark)) for mark in marks) else None


def _download(name: str) -> Path | None:
    """The export of that name in the Hub's cache. None if it may be another sort of model."""
    if (manifest := find_file(name, exported.MANIFEST)) is None:
        return None
    from huggingface_hub import hf_hub_download

    commit = manifest.parent.name  # All the files must be of one version.
    for file in exported.needed_files(exported.read_manifest(manifest)):
        with loading(f"{_HUB_PREFIX}{name}", f"Check the connection, and that it has {file}."):
            hf_hub_download(name, file, revision=commit)
    return manifest.parent
