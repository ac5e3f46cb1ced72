"""Train a model, then evaluate it on the test set.

The model is saved as final.ckpt in run_dir, beside its logs and report.html.
The same command again resumes a run that was stopped. With no settings, it
trains on built-in synthetic digits.

examples:
  lfmmi train
  lfmmi train data=folder data.train=DIR data.test=DIR run_dir=runs/mine
  lfmmi train data=kaldi data.train=DIR lang.lexicon=FILE trainer.max_epochs=20
  lfmmi train finetune_from=runs/mine/final.ckpt data=folder data.train=DIR
  lfmmi train experiment=an4_chain run_dir=runs/an4
  lfmmi train trainer=ddp trainer.devices=4
  lfmmi train -m hydra/launcher=slurm seed=1,2,3
"""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from lfmmi.cli.exit_status import report_errors
from lfmmi.cli.hydra.launch import launch
from lfmmi.cli.hydra.own_files import config_files
from lfmmi.cli.imports import import_modules, without_collecting_garbage


def main(argv: list[str], conf: Path | None = None) -> int:
    return launch("train", argv, __doc__, conf, _train)


def _train(settings: dict[str, Any]) -> float | None:
    from hydra.core.hydra_config import HydraConfig

    from lfmmi.cli.allocator import keep_freed_memory

    with without_collecting_garbage():
        from lfmmi.runs.config import TrainConfig
        from lfmmi.runs.train import train

    keep_freed_memory()
    sources = list(config_files(HydraConfig.get()))
    return train(TrainConfig.parse(settings), _member_main, sources)


def _member_main(settings: dict[str, Any], index: int, threads: int) -> None:
    """Set up the new process of an ensemble's member as a command's, and train it there."""
    import torch

    from lfmmi.cli.allocator import keep_freed_memory
    from lfmmi.runs.config import TrainConfig
    from lfmmi.runs.train import train_member

    def run() -> None:
        if index:  # Only the first member reports, as only rank 0 does.
            logging.getLogger("lfmmi").handlers[0].setLevel(logging.ERROR)
            sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        import_modules(settings)
        train_member(TrainConfig.parse(settings))

    keep_freed_memory()
    torch.set_num_threads(threads)
    sys.exit(report_errors(run))
