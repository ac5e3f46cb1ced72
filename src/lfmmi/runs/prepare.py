"""All that a run makes before its first step, which `lfmmi prepare` makes ahead of it."""

import logging
from dataclasses import replace

import torch

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.losses.denominator import Denominator
from lfmmi.models.checkpoint import System
from lfmmi.runs.chunking import training_chunks
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.devices import with_device_defaults
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import bind_data, load_data, new_system

logger = logging.getLogger(__name__)


def prepare(config: TrainConfig, device: torch.device) -> None:
    """Fill every cache that `train` reads. `device` runs the networks that this takes."""
    config = with_device_defaults(config)
    data = load_data(config.data, config.features)
    data.fingerprints()
    prepared_module(config, new_system(config.system, data), data, device)
    logger.info("The caches in %s are ready.", config.data.cache_dir)


def prepared_module(
    config: TrainConfig, system: System, data: SpeechDataModule, device: torch.device
) -> SpeechModule:
    """Bind the data to the system, and build all that could fail later: the search and the sets."""
    bind_data(data, system)
    set_memory_budget(system, config)
    optim = config.system.optim_for(config.optim, system.spec)
    module = SpeechModule(system.with_own_lm(), optim, config.scheduler)
    module.checkpoint_system = system  # A large LM would be written again at every save.
    _ = module.search
    if config.chunks is not None:
        assert data.corpus.train is not None
        module.record(train_utterances=len(data.corpus.train))
        data.train_on(training_chunks(data.corpus.train, system, config, device))
    data.prepare()
    return module


def set_memory_budget(system: System, config: TrainConfig) -> None:
    for part in system.model.modules():
        if isinstance(part, Denominator) and config.memory_budget:
            part.hmm = replace(part.hmm, memory_budget=config.memory_budget)
