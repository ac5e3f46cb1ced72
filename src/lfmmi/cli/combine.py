"""Average checkpoints, keeping each that improves the objective on a subset of the training data,
then recompute the batch statistics. The first checkpoint is the starting point.

example:
  lfmmi combine checkpoints=[run/checkpoints/last.ckpt,run/checkpoints/epoch-0038.ckpt] \\
      data=kaldi data.train=DIR out=combined.ckpt
"""

from pathlib import Path
from typing import Any

from lfmmi.cli.hydra.launch import launch
from lfmmi.cli.hydra.targets import instantiated
from lfmmi.errors import InputError


def main(argv: list[str]) -> int:
    return launch("combine", argv, __doc__, None, _combine)


def _combine(settings: dict[str, Any]) -> None:
    if not isinstance(settings["checkpoints"], list) or not settings["checkpoints"]:
        raise InputError("checkpoints must be a list, such as checkpoints=[a.ckpt,b.ckpt].")
    first, *others = map(str, settings["checkpoints"])

    from lfmmi.models.checkpoint import load_checkpoint, read_checkpoint, save_checkpoint
    from lfmmi.runs.trainer import make_trainer
    from lfmmi.training.combine import combine
    from lfmmi.training.config import DataConfig
    from lfmmi.training.preparation import data_for

    system = load_checkpoint(first)
    for path in others:  # A fault in one should not wait for the features.
        read_checkpoint(path)
    system.model.to(make_trainer(instantiated(settings)["trainer"]).strategy.root_device)
    data = data_for(system, DataConfig.parse(settings), ["train"])
    kept = combine(system, others, data.train_subset_dataloader())
    save_checkpoint(system, Path(settings["out"]))
    print(f"{settings['out']} is the average of: {' '.join(map(str, [first, *kept]))}")
