"""Turning a run's training utterances into chunks, as the `chunks.*` settings ask."""

from dataclasses import replace

import torch
from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.checkpoint import System, load_checkpoint
from lfmmi.data.augment import AugmentConfig
from lfmmi.data.batching.aligners import Aligner, KaldiAligner, ModelAligner
from lfmmi.data.batching.chunks import ChunkConfig, chunk_split
from lfmmi.data.corpus import Corpus
from lfmmi.data.loader_config import LoaderConfig
from lfmmi.errors import InputError
from lfmmi.settings import configured
from lfmmi.training.preparation import Settings


def chunked(corpus: Corpus, system: System, settings: Settings, device: torch.device) -> Corpus:
    """Return the corpus to train on. Validation and test utterances stay whole."""
    options = dict(settings["chunks"])
    source = options.pop("checkpoint")
    if options["frames"] is None:
        if source is not None:
            raise InputError("chunks.checkpoint needs a size too, such as chunks.frames=150.")
        return corpus
    if not system.model.trains_on_chunks:
        raise InputError(
            "Only chain models train on chunks. Use model=chain, or drop chunks.frames."
        )
    assert corpus.train is not None
    aligner: Aligner
    if source is None:
        aligner = KaldiAligner(settings["data"])
    else:
        aligner = _model_aligner(str(source), system, settings["cache_dir"], device)
    train = chunk_split(
        corpus.train,
        aligner,
        configured(ChunkConfig, "chunks", options),
        features=system.features,
        subsampling=system.subsampling,
        cache_dir=settings["cache_dir"],
        speeds=configured(AugmentConfig, "augment", settings["augment"]).speeds,
        jobs=configured(LoaderConfig, "loader", settings["loader"]).prepare_jobs,
    )
    return replace(corpus, train=train)


def _model_aligner(path: str, system: System, cache_dir: str, device: torch.device) -> ModelAligner:
    source = load_checkpoint(path)
    if not (source.lang and system.lang and source.lang.fingerprint == system.lang.fingerprint):
        raise InputError(
            f"chunks.checkpoint={path}: its units are not this run's. Drop units_from and "
            "data.denominator, so that the run takes the checkpoint's."
        )
    model = source.model.to(device)

    @torch.no_grad()
    def network(features: Tensor) -> Tensor:
        return model.infer(Batch.of_one(features).to(device)).scores[0].cpu()

    return ModelAligner(source.lang, source.features, network, cache_dir)
