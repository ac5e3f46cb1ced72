"""Counting how often each update of a fit waits for its device."""

import pytorch_lightning as pl

from lfmmi.cli.config import compose
from lfmmi.data import SpeechDataModule
from lfmmi.data.features import FeatureConfig
from lfmmi.data.loader_config import LoaderConfig
from lfmmi.training import SpeechModule

TDNNF = {"kind": "tdnnf", "dim": 16, "bottleneck": 4, "strides": [1], "channels": 2}
CONFORMER = {"kind": "conformer", "dim": 16, "layers": 1, "feedforward_dim": 8, "channels": 2}


def waits_in_each_update(tiny, model, waits, accumulate=1, **options):
    """`waits` is a list that grows at each wait. The first update, which sets up, is left out."""
    settings, counts = compose("train", [*tiny, "data.val_fraction=0"]), []
    data = SpeechDataModule.from_options(
        settings["data"],
        ["train"],
        cache_dir=settings["cache_dir"],
        features=FeatureConfig(),
        loader=LoaderConfig(batch_size=2, workers=0),
    )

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
