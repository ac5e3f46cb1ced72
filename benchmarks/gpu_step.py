"""Time whole training updates on a GPU: `python -m benchmarks.gpu_step [--device cpu]`.

The models and optimisers are the LibriSpeech recipes', with the defaults of `lfmmi train` for the
rest. Utterances are of mixed lengths, with random features and synthetic text. Batches come from
memory, so that the loader, which `benchmarks.rehearsal` times, does not count.
"""

import argparse
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
import yaml

from benchmarks import synthetic
from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Corpus, Split
from lfmmi.runs.trainer import make_trainer
from lfmmi.training import SpeechModule

CONF = Path(__file__).parents[1] / "conf"
RECIPES = ("librispeech_chain", "librispeech_ctc")
BATCHES, DIMS, FRAMES_PER_WORD = 10, 80, 37


class Replay(SpeechDataModule):
    """Every epoch has the same few batches."""

    batches = None

    def train_dataloader(self):
        if self.batches is None:
            self.batches = list(islice(super().train_dataloader(), BATCHES))
        return torch.utils.data.DataLoader(self.batches, batch_size=None, collate_fn=lambda x: x)

    def advance(self):
        pass


class Stopwatch(pl.Callback):
    """Times the last epoch. The first has compiled the kernels and filled the allocator."""

    def on_train_epoch_start(self, trainer, module):
        self.began = self.now(module)

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.is_last_batch:
            self.seconds = self.now(module) - self.began

    def now(self, module):
        if module.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()


def corpus(folder, utterances):
    random = np.random.default_rng(0)
    words = synthetic.write_lexicon(folder / "lexicon.txt", 8000)
    frames = (1700 - 1500 * random.random(utterances) ** 2.3).astype(np.int64)
    noise = random.normal(size=(frames.max(), DIMS)).astype(np.float32)
    ids, texts = (
        list(map(str, range(utterances))),
        synthetic.sentences(words, frames // FRAMES_PER_WORD),
    )
    features = [noise[:count] for count in frames]
    train = Split("train", ids, texts, ids, features=features, num_frames=frames)
    return Corpus(train, lexicon=folder / "lexicon.txt")


def read_recipe(name):
    """What it sets, with its choice of config groups filled in. This needs no Hydra."""

    def read(path):
        return yaml.safe_load((CONF / f"{path}.yaml").read_text())

    settings = read(f"experiment/{name}")
    groups = {
        key.split("/", 1)[1]: choice
        for entry in settings["defaults"]
        for key, choice in entry.items()
    }
    settings["model"]["kind"] = groups["model"]
    settings["model"]["encoder"]["kind"] = groups.get("model/encoder", "tdnnf")
    choices = {
        "optim": groups.get("optim"),
        "scheduler": groups.get("scheduler"),
        "trainer": "default",
    }
    for group, choice in choices.items():
        chosen = read(f"{group}/{choice}") if choice else {}
        chosen.pop("defaults", None)
        settings[group] = chosen | settings.get(group, {})
    return settings


def time_recipe(recipe, folder, args):
    settings = read_recipe(recipe)
    loader = LoaderConfig(args.max_frames or settings["loader"]["max_frames"], workers=0)
    data = Replay(corpus(folder, args.utterances), None, cache_dir=folder, loader=loader)
    sections = {name: settings[name] for name in ("model", "lang", "optim", "scheduler")}
    sections["lang"] = {key: value for key, value in sections["lang"].items() if key != "g2p"}
    module = SpeechModule.for_data(data, decode={"method": "none"}, keep_epochs=None, **sections)
    watch = Stopwatch()
    options = {"accelerator": args.device, "devices": 1, "strategy": "auto", "max_epochs": 2}
    options |= {"limit_val_batches": 0, "enable_progress_bar": False, "callbacks": [watch]}
    trainer = make_trainer(settings["trainer"] | options)
    trainer.fit(module, datamodule=data)
    frames = sum(int(batch.lengths.sum()) for batch in data.batches)
    peak = ""
    if args.device == "cuda":
        peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
        torch.cuda.reset_peak_memory_stats()
    took = f"{1e3 * watch.seconds / len(data.batches):.1f} ms"
    return [f"`{recipe}`, {trainer.precision}", took, f"{frames / watch.seconds:,.0f}", peak]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--utterances", type=int, default=2000, help="that the graphs are made of")
    parser.add_argument("--max-frames", type=int, help="in a batch; by default the recipe's")
    args = parser.parse_args()
    print("| Training update | Time | Frames a second | Peak memory |\n|---|--:|--:|--:|")
    for recipe in RECIPES:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {' | '.join(time_recipe(recipe, Path(folder), args))} |", flush=True)


if __name__ == "__main__":
    main()
