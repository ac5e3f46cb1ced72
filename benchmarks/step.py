"""Where the time of a training step goes.

    python -m benchmarks.step experiment=an4_chain data.root=AN4

It runs `lfmmi train` with these settings, and times its steps from the second epoch to the fourth.
For a large corpus, add trainer.limit_train_batches=50.
A transducer's predictor and joiner run within its loss, and count as part of it.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import pytorch_lightning as pl
import torch

from lfmmi.cli import train
from lfmmi.data.batching.workers import TaskLoader
from lfmmi.runs import train as run
from lfmmi.training.module import SpeechModule

EPOCHS = 4
DATA, LOSSES = "Data loading", "Losses, forward and backward"
FORWARD, BACKWARD, REST = "Network, forward", "Network, backward", "Optimiser and Lightning"


class Profile(pl.Callback):
    """Charges every moment of an epoch's steps to the part that is running."""

    def __init__(self) -> None:
        self.seconds = Counter(dict.fromkeys([DATA, LOSSES, FORWARD, BACKWARD, REST], 0.0))
        self.steps, self.counting = 0, False
        self.part, self.since = REST, 0.0

    def switch(self, part: str) -> None:
        now = time.perf_counter()
        self.seconds[self.part] += (now - self.since) * self.counting
        self.part, self.since = part, now

    def timed(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any) -> Any:
            self.switch(part)
            try:
                return function(*args)
            finally:
                self.switch(REST)

        return wrapper

    def on_train_start(self, trainer: pl.Trainer, module: SpeechModule) -> None:
        model, infer = module.model, self.timed(FORWARD, module.model.infer)

        def watched(batch: Any) -> Any:
            outputs = infer(batch)
            # Autograd runs later nodes first, so the losses' are done when it reaches an output.
            for scores in (outputs.scores, *outputs.others.values()):
                if scores.requires_grad:
                    scores.register_hook(lambda _: self.switch(BACKWARD))
            return outputs

        model.infer, model.objectives = watched, self.timed(LOSSES, model.objectives)
        module.backward = self.timed(LOSSES, module.backward)

    def on_train_epoch_start(self, trainer: pl.Trainer, _: SpeechModule) -> None:
        self.switch(REST)
        self.counting = trainer.current_epoch > 0

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        self.steps += self.counting
        self.switch(REST)
        self.counting &= not trainer.is_last_batch
        if trainer.is_last_batch and trainer.current_epoch + 1 == EPOCHS:
            raise Enough


class Enough(Exception):
    pass


def main() -> None:
    profile, make_trainer, load = Profile(), run.make_trainer, TaskLoader.__iter__

    def profiled_trainer(settings: Any) -> pl.Trainer:
        trainer = make_trainer(settings)
        trainer.callbacks.append(profile)
        return trainer

    def batches(loader: TaskLoader) -> Any:
        source = load(loader)
        return iter(profile.timed(DATA, lambda: next(source, None)), None)

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.object(run, "make_trainer", profiled_trainer))
        stack.enter_context(mock.patch.object(TaskLoader, "__iter__", batches))
        stack.enter_context(suppress(Enough))
        train.main([f"run_dir={folder}", "trainer.enable_progress_bar=false", *sys.argv[1:]])
    seconds, steps = profile.seconds, profile.steps
    print(f"{steps} steps on {torch.get_num_threads()} threads\n")
    print("| Part | ms a step | Share |\n|---|--:|--:|")
    for part, spent in [*seconds.items(), ("All", seconds.total())]:
        print(f"| {part} | {1000 * spent / steps:.1f} | {spent / seconds.total():.1%} |")


if __name__ == "__main__":
    main()
