"""What depends on a run's device: the default precision and batches, and compiling."""

from dataclasses import replace

import torch
from torch import nn

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.kernels.selfcheck import check_backend
from lfmmi.models.base import Model
from lfmmi.models.checkpoint import System
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.folder import RunFolder
from lfmmi.training.hardware import uses_cuda

_GPU_MAX_FRAMES = 20_000
_MIN_GPU_MEMORY = 15e9  # A smaller GPU keeps the CPU's batches.


def with_device_defaults(config: TrainConfig) -> TrainConfig:
    """Fill in the precision and the batch size, where they are not given.

    A run keeps those of its first start, wherever it is resumed or reviewed.
    """
    trainer = dict(config.settings["trainer"])
    loader = dict(config.settings.get("loader") or {})
    if (stored := RunFolder(config.run_dir).stored_settings()) is not None:
        mixed_precision = stored["trainer"].get("precision") == "auto"
        frames = (stored.get("loader") or {}).get("default_max_frames")
    else:
        mixed_precision = on_gpu = uses_cuda(trainer.get("accelerator"))
        is_large = on_gpu and torch.cuda.get_device_properties(0).total_memory > _MIN_GPU_MEMORY
        frames = _GPU_MAX_FRAMES if is_large else None
    if trainer.get("precision") is None:
        trainer["precision"] = "auto" if mixed_precision else "32-true"
    data = config.data
    if frames not in (None, LoaderConfig.default_max_frames) and "default_max_frames" not in loader:
        loader["default_max_frames"] = frames
        data = replace(data, loader=replace(data.loader, default_max_frames=frames))
    settings = {**config.settings, "trainer": trainer, "loader": loader}
    return replace(config, data=data, settings=settings)


def ready_for_device(system: System, device: torch.device, compiled: bool) -> None:
    """Check the GPU's kernels against the reference, and compile the encoder if asked."""
    if device.type == "cuda" and "backend" in system.spec:
        check_backend(system.spec["backend"], device)
    if compiled:
        _compile(system.model)


def _compile(model: Model) -> None:
    """Compile the encoder's repeated blocks, or all of an encoder that has none.

    The blocks share their compiled code, and do most of the work. Inductor fails on the strides
    of the subsampling convolutions before them when the number of frames varies.
    """
    encoder = model.encoder if model.takes_audio else model
    stacks = (child for child in encoder.children() if isinstance(child, nn.ModuleList))
    for part in [block for stack in stacks for block in stack] or [encoder]:
        part.compile(dynamic=True)
