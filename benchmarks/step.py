"""Where the time of a training step goes.

    python -m benchmarks.step experiment=an4_chain data.root=AN4

It takes the settings of `lfmmi train`, and times the parts of each step of an epoch, after one to
warm up. The loop is plain, so Lightning's own work, which would lower every share, is left out.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from lfmmi.cli.allocator import keep_freed_memory
from lfmmi.cli.config import compose
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.load import load_corpus
from lfmmi.models.base import Model
from lfmmi.training.optim import OptimConfig
from lfmmi.training.preparation import data_module, new_system


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[part] += time.perf_counter() - start


def epoch(model: Model, data: SpeechDataModule, optimizer: torch.optim.Optimizer) -> Stopwatch:
    timed = Stopwatch()
    batches = iter(data.train_dataloader())
    for _ in range(data.steps_per_epoch()):
        with timed("Data loading"):
            batch = next(batches)
        with timed("Network, forward"):
            outputs = model.infer(batch)
        # Cutting the graph here parts the losses' backward pass from the network's.
        tensors = list({id(t): t for t in [outputs.scores, *outputs.others.values()]}.values())
        leaves = {id(each): each.detach().requires_grad_() for each in tensors}
        others = {name: leaves[id(each)] for name, each in outputs.others.items()}
        cut = replace(outputs, scores=leaves[id(outputs.scores)], others=others)
        with timed("Losses, forward and backward"):
            sum(each.loss for each in model.objectives(cut, batch).values()).backward()
        with timed("Network, backward"):
            used = [each for each in tensors if leaves[id(each)].grad is not None]
            torch.autograd.backward(used, [leaves[id(each)].grad for each in used])
        with timed("Optimiser"):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            optimizer.zero_grad()
    return timed


def main() -> None:
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        settings = compose("train", [f"run_dir={folder}", *sys.argv[1:]])
        corpus = load_corpus(
            settings["data"], cache_dir=Path(settings["cache_dir"]), splits=["train"]
        )
        system = new_system(settings, corpus)
        data = data_module(system, corpus, settings)
        optimizer = OptimConfig(lr=1e-3).optimizer(system.model)
        epoch(system.model, data, optimizer)
        data.set_epoch(1)
        seconds = epoch(system.model, data, optimizer).seconds
    steps = data.steps_per_epoch()
    print(f"{steps} steps on {torch.get_num_threads()} threads\n")
    print("| Part | ms a step | Share |\n|---|--:|--:|")
    for part, spent in [*seconds.items(), ("All", seconds.total())]:
        print(f"| {part} | {1000 * spent / steps:.1f} | {spent / seconds.total():.1%} |")


if __name__ == "__main__":
    main()
