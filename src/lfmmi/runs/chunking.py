"""Turning a run's training utterances into chunks, as the `chunks.*` settings ask."""

import math
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.data.batching.aligners import Aligner, KaldiAligner, ModelAligner
from lfmmi.data.batching.chunks import chunk_split
from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.models.base import Model
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.runs.config import TrainConfig
from lfmmi.training.state_cache import file_digest


def training_chunks(
    train: Split, system: System, config: TrainConfig, device: torch.device
) -> Split:
    if not system.model.trains_on_chunks:
        raise InputError(
            "Only chain models train on chunks. Use model=chain, or drop chunks.frames."
        )
    assert config.chunks is not None
    data = config.data
    aligner: Aligner
    if config.aligner is None:
        aligner = KaldiAligner(data.options)
    else:
        aligner = _model_aligner(
            config.aligner, system, data.cache_dir, device, data.loader.prepare_jobs
        )
    return chunk_split(
        train,
        aligner,
        config.chunks,
        features=system.features,
        subsampling=system.subsampling,
        cache_dir=data.cache_dir,
        speeds=data.augment.speeds,
        jobs=data.loader.prepare_jobs,
        max_skipped=data.loader.max_skipped,
    )


def _model_aligner(
    path: str, system: System, cache_dir: Path, device: torch.device, jobs: int | None
) -> ModelAligner:
    source = load_checkpoint(path)
    if not (source.lang and system.lang and source.lang.fingerprint == system.lang.fingerprint):
        raise InputError(
            f"chunks.checkpoint={path}: its units are not this run's. Drop units_from and "
            "data.denominator, so that the run takes the checkpoint's. If finetune_from has added "
            "units, align with the same run's result for trainer.max_epochs=0."
        )
    if not math.isclose(source.frame_seconds, system.frame_seconds):
        raise InputError(
            f"chunks.checkpoint={path}: its outputs are {source.frame_seconds:g} s apart, and "
            f"this model's {system.frame_seconds:g} s. Align with a model of the same frame rate."
        )
    network = partial(_scores, source.model.to(device), device)
    on_host = device.type == "cpu"
    return ModelAligner(
        source.lang, source.features, network, cache_dir, file_digest(path), on_host, jobs
    )


@torch.no_grad()
def _scores(model: Model, device: torch.device, features: Tensor) -> Tensor:
    return model.infer(Batch.of_one(features).to(device)).scores[0].cpu()
