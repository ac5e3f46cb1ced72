"""The defaults that depend on whether a run has a GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.runs.folder import stored_settings
from lfmmi.training.hardware import uses_cuda

_GPU_MAX_FRAMES = 20_000
_GPU_MEMORY = 15e9  # A smaller GPU keeps the CPU's batches.


def with_device_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Fill in the precision and the batch size, where they are not given.

    A run keeps those of its first start, wherever it is resumed or reviewed.
    """
    if not {"trainer", "run_dir"} <= settings.keys():
        return dict(settings)  # `TrainConfig` says what is missing.
    trainer, loader = dict(settings["trainer"]), dict(settings.get("loader") or {})
    stored = stored_settings(Path(str(settings["run_dir"])))
    if stored is not None:
        fast = (stored.get("trainer") or {}).get("precision") == "auto"
        frames = (stored.get("loader") or {}).get("default_max_frames")
    else:
        fast = uses_cuda(trainer.get("accelerator"))
        roomy = fast and torch.cuda.get_device_properties(0).total_memory > _GPU_MEMORY
        frames = _GPU_MAX_FRAMES if roomy else None
    if trainer.get("precision") is None:
        trainer["precision"] = "auto" if fast else "32-true"
    if frames not in (None, LoaderConfig.default_max_frames):
        loader.setdefault("default_max_frames", frames)
    return {**settings, "trainer": trainer, "loader": loader}


class TensorFloat32(pl.Callback):
    """Lets training steps multiply float32 matrices in TF32. Validation does not."""

    def __init__(self) -> None:
        self._outside = torch.get_float32_matmul_precision()

    def on_train_batch_start(self, *_: Any) -> None:
        if self._outside == "highest":
            torch.set_float32_matmul_precision("high")

    def on_train_batch_end(self, *_: Any) -> None:
        torch.set_float32_matmul_precision(self._outside)

    def on_exception(self, *_: Any) -> None:
        self.on_train_batch_end()
