"""Compute and cache a run's features, graphs and alignments, without training.

It takes the settings of `lfmmi train`, which otherwise does this itself. It
uses every core, and carries on where it was stopped. Copies that run at once
share the work.

examples:
  lfmmi prepare experiment=librispeech_chain data.root=DIR run_dir=runs/mine
  lfmmi prepare data=kaldi data.train=DIR cache_dir=cache loader.prepare_jobs=16
  srun --nodes=4 --cpus-per-task=32 lfmmi prepare data=lhotse data.train=FILE cache_dir=cache
"""

import os
from typing import Any

from lfmmi.cli.hydra.launch import launch
from lfmmi.cli.imports import without_collecting_garbage


def main(argv: list[str]) -> int:
    return launch("prepare", argv, __doc__, None, _prepare, config_name="train")


def _prepare(settings: dict[str, Any]) -> None:
    with without_collecting_garbage():
        import torch

        from lfmmi.runs.config import TrainConfig
        from lfmmi.runs.prepare import prepare
        from lfmmi.training.hardware import uses_cuda

    config = TrainConfig.parse(settings)
    device = torch.device("cpu")
    if uses_cuda(settings["trainer"].get("accelerator")):
        task = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        device = torch.device("cuda", task % torch.cuda.device_count())
    prepare(config, device)
