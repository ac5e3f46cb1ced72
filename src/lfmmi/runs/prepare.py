"""All that a run makes before its first step, which `lfmmi prepare` makes ahead of it."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.speech_data import SpeechData
from lfmmi.losses.denominator import Denominator
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches import make_search
from lfmmi.runs.chunking import training_chunks
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.devices import with_device_defaults
from lfmmi.training.preparation import bind_data, new_system, read_data

if TYPE_CHECKING:
    from lfmmi.training.module import SpeechModule

logger = logging.getLogger(__name__)


def prepare(config: TrainConfig, device: torch.device) -> None:
    """Fill every cache that `train` reads. `device` runs the networks that this takes."""
    config = with_device_defaults(config)
    data = read_data(
        SpeechData, config.data, ("train", "val", "test"), ModelInputs(config.features)
    )
    data.fingerprints()
    system = new_system(config.system, data)
    make_search(system.with_own_lm(), system.network)
    prepare_data(config, system, data, device)
    logger.info("The caches in %s are ready.", config.data.cache_dir)


def prepare_data(
    config: TrainConfig, system: System, data: SpeechData, device: torch.device
) -> None:
    """Bind the data to the system, cut any chunks, and fill the caches of every set."""
    bind_data(data, system)
    if config.chunks is not None:
        assert data.corpus.train is not None
        data.train_on(training_chunks(data.corpus.train, system, config, device))
    data.prepare()


def prepared_module(
    config: TrainConfig, system: System, data: SpeechData, device: torch.device
) -> SpeechModule:
    """Build the module, and all that could fail later: its search and the sets."""
    from lfmmi.training.module import SpeechModule  # `prepare` needs no Lightning.

    bind_data(data, system)
    set_memory_budget(system, config)
    optim = config.system.optim_for(config.optim, system.spec)
    module = SpeechModule(system.with_own_lm(), optim, config.scheduler)
    module.checkpoint_system = system  # A large LM would be written again at every save.
    _ = module.search
    if config.chunks is not None:
        assert data.corpus.train is not None
        module.record(train_utterances=len(data.corpus.train))
    prepare_data(config, system, data, device)
    return module


def set_memory_budget(system: System, config: TrainConfig) -> None:
    for part in system.model.modules():
        if isinstance(part, Denominator) and config.memory_budget:
            part.hmm = replace(part.hmm, memory_budget=config.memory_budget)
