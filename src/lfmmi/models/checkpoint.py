"""The checkpoint format: Lightning's file plus one key, "lfmmi", of plain values and tensors.

That key holds everything but the weights that is needed to use the model, so no other file, and
none of today's YAML, is read to load one.
"""

from __future__ import annotations

import logging
import os
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfmmi.errors import InputError, check_format
from lfmmi.files.atomic import atomic_path
from lfmmi.files.missing import path_advice
from lfmmi.files.text import StrPath
from lfmmi.models import hf_ctc
from lfmmi.models.archive import load_archive
from lfmmi.models.base import Model
from lfmmi.models.description import Description, Traits, restored_fields
from lfmmi.models.exported import MANIFEST
from lfmmi.models.migrations import FORMAT, migrate
from lfmmi.models.table import build_model, portable_spec
from lfmmi.models.torch_network import TorchNetwork
from lfmmi.support.forks import avoid_inherited_threads
from lfmmi.support.hugging_face import find_file

logger = logging.getLogger(__name__)

_WEIGHTS_PREFIX = "model."
# What a description with the wrong keys, types or shapes raises.
_INCONSISTENT = (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError)


class DamagedCheckpoint(InputError):
    """A file that no release can read, as opposed to one that is missing or of a newer format."""


@dataclass(eq=False)
class System(Description):
    """What training works on, and a checkpoint stores. The model is built from `spec`."""

    model: Model = field(init=False)
    traits: Traits = field(init=False)

    def __post_init__(self) -> None:
        self.model, self.spec = build_model(
            self.spec,
            input_dim=self.features.dims or 0,
            num_classes=self.num_classes,
            denominator=self.denominator,
            imported=self.lang is None,
        )
        self.traits = Traits(
            subsampling=self.model.subsampling,
            searches=tuple(self.model.searches),
            beam_settings=tuple(self.model.beam_settings),
            scores_classes=self.model.scores_classes,
            context=self.model.input_context,
        )

    @property
    def network(self) -> TorchNetwork:
        """The model, for a search or a `Recognizer`."""
        return TorchNetwork(self.model)

    def describe(self) -> dict[str, Any]:
        """The value of a checkpoint's "lfmmi" key: plain values and tensors."""
        state = {"format": FORMAT, **self.state_dict(), "model": portable_spec(self.spec)}
        described: dict[str, Any] = to_tensors(state)
        return described

    @classmethod
    def from_description(cls, state: Mapping[str, Any]) -> System:
        """The reverse of `describe`, with new random weights."""
        return cls(**restored_fields(to_arrays(dict(state))))


def load_checkpoint(path: StrPath) -> System:
    """Rebuild a checkpoint's system, on the CPU and in evaluation mode."""
    avoid_inherited_threads()
    checkpoint = read_checkpoint(path)
    try:
        # Building a model draws its initial weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            system = System.from_description(checkpoint["lfmmi"])
        system.model.load_state_dict(model_weights(checkpoint))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _INCONSISTENT as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from None
    system.model.eval()
    return system


def save_checkpoint(system: System, path: StrPath) -> None:
    """Write a checkpoint to use. It holds `decode.lm`, and no optimiser state to resume from."""
    system = system.with_own_lm()
    weights = {
        _WEIGHTS_PREFIX + name: weight.cpu() for name, weight in system.model.state_dict().items()
    }
    for key, name in system.external_files().items():
        logger.warning(
            "%s does not hold decode.%s (%s). Give it again when you use the model.",
            path,
            key,
            name,
        )
    layout = {"pytorch-lightning_version": "2.0.0"}  # A Trainer's `ckpt_path` needs one.
    write_checkpoint({"state_dict": weights, "lfmmi": system.describe(), **layout}, path)


def model_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The model's own, without any that a subclass of the LightningModule has beside it."""
    return {
        name.removeprefix(_WEIGHTS_PREFIX): weight
        for name, weight in checkpoint["state_dict"].items()
        if name.startswith(_WEIGHTS_PREFIX)
    }


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Return the file's contents in today's format. Nothing in it can run code.

    `hf:NAME_OR_FOLDER` gives the final.ckpt that is there, or else the checkpoint that a CTC model
    of `transformers` amounts to.
    """
    if str(path).startswith(hf_ctc.PREFIX):
        name = os.path.expanduser(str(path).removeprefix(hf_ctc.PREFIX))
        # Only `transformers` writes config.json, and its models may come with others' checkpoints.
        if not find_file(name, "config.json") and (found := find_file(name, "final.ckpt")):
            return read_checkpoint(found)
        with torch.random.fork_rng(devices=[]):
            described, weights = hf_ctc.read_hf_ctc(str(path))
        weights = {_WEIGHTS_PREFIX + name: weight for name, weight in weights.items()}
        return {"state_dict": weights, "lfmmi": {"format": FORMAT, **described}}
    try:
        checkpoint = load_archive(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        advice = path_advice(path, "Give a checkpoint, such as a run's final.ckpt, or hf:NAME.")
        if os.path.isfile(os.path.join(path, "config.json")):
            advice = f"Did you mean hf:{path}?"
        if os.path.isfile(final := os.path.join(path, "final.ckpt")):
            advice = f"Did you mean {final}?"
        if os.path.isfile(os.path.join(path, MANIFEST)):
            advice = "It is an exported model, and this needs its checkpoint."
        raise InputError(f"{path}: cannot be read ({error.strerror}). {advice}") from None
    except MemoryError:
        raise
    except zipfile.BadZipFile as error:
        raise _damaged(path, str(error)) from None
    except Exception:  # A damaged archive or pickle can fail in any way.
        raise _damaged(path, "it is not an archive of tensors and plain values") from None
    description = checkpoint.get("lfmmi") if isinstance(checkpoint, dict) else None
    if not isinstance(description, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        raise InputError(f"{path}: not an lfmmi checkpoint. Give one that `lfmmi train` wrote.")
    version = description.get("format")
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "it has no format number")
    check_format(path, version, FORMAT)
    try:
        migrate(checkpoint)
    except _INCONSISTENT as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from None
    return checkpoint


def write_checkpoint(checkpoint: Mapping[str, Any], path: StrPath) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch buries a full disk under its own complaint about the unfinished archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def to_tensors(state: Any) -> Any:
    """Replace each numpy array in nested dicts, lists and tuples by a tensor."""
    if isinstance(state, np.ndarray):
        # torch warns of sharing read-only memory, such as a mapped LM's. Nothing writes to it.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return torch.from_numpy(np.require(state, requirements="C"))
    return _map_items(to_tensors, state)


def to_arrays(state: Any) -> Any:
    """The reverse of `to_tensors`. Arrays share the memory of tensors that are on the CPU."""
    if isinstance(state, Tensor):
        return state.cpu().numpy()
    return _map_items(to_arrays, state)


def _map_items(function: Callable[[Any], Any], state: Any) -> Any:
    if isinstance(state, dict):
        return {key: function(value) for key, value in state.items()}
    if isinstance(state, list):
        return [function(item) for item in state]
    if isinstance(state, tuple):
        return tuple(function(item) for item in state)
    return state


def _damaged(path: StrPath, reason: str) -> InputError:
    reason = " ".join(reason.split())[:200]
    return DamagedCheckpoint(
        f"{path}: damaged, or not an lfmmi checkpoint ({reason}). Use another copy, or an earlier "
        "one from the run's checkpoints/."
    )
