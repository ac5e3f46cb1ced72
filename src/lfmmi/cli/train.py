"""Train a model, then evaluate it on the test set. The same command again resumes the run.

examples:
  lfmmi train
  lfmmi train experiment=an4_chain run_dir=runs/an4 seed=1
  lfmmi train data=kaldi data.train=DIR data.test=DIR lang.lexicon=FILE run_dir=runs/mine
  lfmmi train data=lhotse data.train=cuts.jsonl.gz model=ctc trainer.max_epochs=20
  lfmmi train finetune_from=runs/mine/final.ckpt data=kaldi data.train=DIR
  lfmmi train trainer=ddp trainer.devices=4
  lfmmi train -m hydra/launcher=slurm seed=1,2,3
"""

import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from lfmmi.cli.exit_status import report_errors
from lfmmi.cli.hydra.config import import_modules
from lfmmi.cli.hydra.launch import launch


def main(argv: list[str], conf: Path | None = None) -> int:
    return launch("train", argv, __doc__, conf, _train)


def _train(settings: dict[str, Any]) -> float | None:
    from hydra.core.hydra_config import HydraConfig

    from lfmmi.cli.hydra.overrides import task_overrides

    typed = [each.lstrip("+").partition("=")[0] for each in task_overrides(HydraConfig.get())]
    return _run(settings, typed, tested=True)


def _run(settings: dict[str, Any], typed: list[str], *, tested: bool) -> float | None:
    """`typed` has the keys that the command line set."""
    from lfmmi.cli.allocator import keep_freed_memory
    from lfmmi.cli.hydra.targets import instantiated
    from lfmmi.runs.devices import with_device_defaults
    from lfmmi.runs.train import train
    from lfmmi.training.config import TrainConfig

    keep_freed_memory()
    settings = with_device_defaults(settings)
    config = TrainConfig.parse(instantiated(settings) | {"typed": typed}, settings)
    return train(config, partial(_run_member, [*typed, "decode.method"]), tested=tested)


def _run_member(typed: list[str], settings: dict[str, Any], index: int, threads: int) -> None:
    """The main function of a process that trains one member of an ensemble."""
    import torch

    def run() -> None:
        if index:  # The first speaks for all, as rank 0 does.
            logging.getLogger("lfmmi").handlers[0].setLevel(logging.ERROR)
            sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        import_modules(settings)
        _run(settings, typed, tested=False)

    torch.set_num_threads(threads)
    sys.exit(report_errors(run))
