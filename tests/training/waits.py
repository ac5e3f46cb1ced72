"""Counting how often each update of a fit waits for its device."""

import numpy as np
import pytorch_lightning as pl

from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Corpus, Split
from lfmmi.training import SpeechModule

TDNNF = {"kind": "tdnnf", "dim": 16, "bottleneck": 4, "strides": [1], "channels": 2}
CONFORMER = {"kind": "conformer", "dim": 16, "layers": 1, "feedforward_dim": 8, "channels": 2}


def waits_in_each_update(folder, model, waits, accumulate=1, **options):
    """`waits` is a list that grows at each wait. The first update, which sets up, is left out."""
    ids, counts = list("abcdefghijklmnop"), []
    features = np.random.default_rng(0).normal(size=(len(ids), 90, 8)).astype(np.float32)
    texts, frames = [f"{key}o on" for key in ids], np.full(len(ids), 90)
    corpus = Corpus(Split("train", ids, texts, ids, features=features, num_frames=frames))
    loader = LoaderConfig(batch_size=2, workers=0)
    data = SpeechDataModule(corpus, None, cache_dir=folder, loader=loader)

    def count(trainer, module, outputs, batch, index):
        if (index + 1) % accumulate == 0:
            counts.append(list(waits))
            waits.clear()

    module = SpeechModule.for_data(data, model=model, decode={"method": "none"}, keep_epochs=None)
    pl.Trainer(
        max_steps=4,
        accumulate_grad_batches=accumulate,
        limit_val_batches=0,
        log_every_n_steps=2,
        callbacks=[pl.callbacks.LambdaCallback(on_train_batch_end=count)],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        **options,
    ).fit(module, datamodule=data)
    return counts[1:]
