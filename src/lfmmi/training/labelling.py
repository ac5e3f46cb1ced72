"""Decoding the unlabeled audio in shards, which the ranks share and the cache keeps."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lfmmi.batch import Batch, naming_on_failure
from lfmmi.data.batching.workers import search_threads
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.unlabeled import ID_PREFIX
from lfmmi.files.cache import cache_key, get_or_make
from lfmmi.models.base import Model
from lfmmi.models.totals import evaluating
from lfmmi.recognizer.searches import FILE_SETTINGS, Search
from lfmmi.support.distributed import gathered
from lfmmi.support.progress import progress
from lfmmi.training.state_cache import file_digest

_SHARD_SIZE = 64


def label_audio(
    search: Search[Any],
    model: Model,
    data: SpeechDataModule,
    trainer: pl.Trainer,
    between_shards: Callable[[], None] = lambda: None,
) -> list[str]:
    """The best path's words for each piece of the unlabeled audio. Every rank must call it.

    The shards, and so the batches and the labels, are the same on any number of ranks. A trial
    with `fast_dev_run` labels one shard on each rank.

    Args:
        between_shards: every rank calls it at the same points.
    """
    ids = [ID_PREFIX + key for key in data.unlabeled_pieces.ids]
    recognizer_key = _recognizer_key(search, model)
    decode = partial(_decode, search, model, trainer)
    labels: dict[str, str] = {}
    stride = _SHARD_SIZE * trainer.world_size
    count = min(stride, len(ids)) if getattr(trainer, "fast_dev_run", False) else len(ids)
    with progress("Labelling", count, "utterances") as advance:
        for first in range(0, count, stride):
            start = first + _SHARD_SIZE * trainer.global_rank
            batches = data.unlabeled_batches(start, start + _SHARD_SIZE)
            found = {}
            if batches:
                inputs = [(batch.ids, batch.lengths, batch.features) for batch in batches]
                found = get_or_make(
                    data.cache_dir / "model-labelled" / f"{_digest([recognizer_key, inputs])}.json",
                    make=partial(decode, batches),
                    save=lambda texts, path: path.write_text(json.dumps(texts)),
                    load=lambda path: dict(json.loads(path.read_bytes())),
                )
            labels.update(gathered(found.items()))
            advance(min(stride, len(ids) - first))
            between_shards()
    return [labels.get(key, "") for key in ids]  # A piece with no frames is in no batch.


@torch.no_grad()
def _decode(
    search: Search[Any], model: Model, trainer: pl.Trainer, batches: Sequence[Batch]
) -> dict[str, str]:
    device = trainer.strategy.root_device
    texts: dict[str, str] = {}
    with evaluating(model), search_threads(device, trainer.num_devices):
        for batch in batches:
            with naming_on_failure(batch):
                results = search(model.infer(batch.to(device)))
            texts.update(zip(batch.ids, (result.text for result in results), strict=True))
    return texts


def _recognizer_key(search: Search[Any], model: Model) -> str:
    """A digest of all that the labels depend on, apart from the features."""
    description, settings = search.description.state_dict(), asdict(search.config)
    del description["provenance"]
    files = [
        file_digest(path) for key in FILE_SETTINGS if isinstance(path := settings.get(key), str)
    ]
    return _digest([description, settings, files, model.state_dict()])


def _digest(value: Any) -> str:
    """Of plain values, arrays and tensors, in nested lists and dicts."""

    def array_digest(array: Any) -> str:
        if isinstance(array, torch.Tensor):  # numpy has no bfloat16.
            array = (array.float() if array.dtype == torch.bfloat16 else array).cpu().numpy()
        return cache_key([np.shape(array), np.ascontiguousarray(array).tobytes()])

    return cache_key([json.dumps(value, default=array_digest)])
