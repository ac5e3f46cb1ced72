"""Average the weights of several checkpoints of one run.

Starting from the first, each joins the average if that lowers the loss on a
subset of the training data. Batch normalisation's statistics are then computed
again. `lfmmi train` already does this for final.ckpt.

example:
  lfmmi combine checkpoints=[run/checkpoints/last.ckpt,run/checkpoints/epoch-0038.ckpt] \\
      data=kaldi data.train=DIR out=combined.ckpt
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lfmmi.cli.hydra.launch import launch
from lfmmi.cli.imports import without_collecting_garbage
from lfmmi.errors import InputError
from lfmmi.files.outputs import Outputs, is_checkpoint, named_paths


def main(argv: list[str]) -> int:
    return launch("combine", argv, __doc__, None, _combine)


def _combine(settings: dict[str, Any]) -> None:
    if not isinstance(settings["checkpoints"], list) or not settings["checkpoints"]:
        raise InputError("checkpoints must be a list, such as checkpoints=[a.ckpt,b.ckpt].")
    first, *others = map(str, settings["checkpoints"])
    out = Path(settings["out"])
    outputs = Outputs(
        "checkpoint",
        inputs=named_paths({**settings, "out": None}),
        overwrite=settings.get("overwrite", False),
        option="overwrite=true",
        is_own=is_checkpoint,
    )
    outputs.check(out)

    with without_collecting_garbage():
        from lfmmi.models.checkpoint import load_checkpoint, read_checkpoint, save_checkpoint
        from lfmmi.runs.one_process import is_one_cpu_process
        from lfmmi.training.combine import combine
        from lfmmi.training.config import DataConfig
        from lfmmi.training.preparation import data_for

    system = load_checkpoint(first)
    for path in others:  # A fault in one should not wait for the features.
        description = read_checkpoint(path)["lfmmi"]
        # Of a run's checkpoints, only final.ckpt holds its decode.lm.
        if (
            "lm" in system.left_out
            and description["word_lm"]
            and "lm" not in description["left_out"]
        ):
            system.word_lm = load_checkpoint(path).word_lm
            del system.left_out["lm"]
    if not is_one_cpu_process(settings):
        from lfmmi.runs.targets import trainer_arguments
        from lfmmi.runs.trainer import make_trainer

        system.model.to(make_trainer(trainer_arguments(settings)).strategy.root_device)
    data = data_for(system, DataConfig.parse(settings), ["train"])
    kept = combine(system, others, data.train_subset_dataloader())
    system.provenance = replace(system.provenance, metrics={})  # They were the first model's.
    with outputs.writing(out):
        save_checkpoint(system, out)
    print(f"{settings['out']} is the average of: {' '.join(map(str, [first, *kept]))}")
