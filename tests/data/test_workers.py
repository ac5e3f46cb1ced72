"""Workers under the start methods of other platforms and newer Pythons."""

import multiprocessing
import os
import pickle
import signal

import numpy as np
import pytest

from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.batching.resumable import ResumableLoader
from lfmmi.data.batching.workers import TaskLoader
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.lang import Lang
from tests.data.makers import by_id
from tests.data.signals import signal_self
from tests.data.test_fingerprint import KINDS, TEXTS, write_corpus


@pytest.mark.parametrize("method", ["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_are_our_children_and_outlive_the_signals_that_stop_a_job(monkeypatch, method):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: method)
    names = ["SIGINT", "SIGUSR1", "SIGUSR2"]
    if hasattr(signal, "sigwaitinfo"):
        names.append("SIGTERM")
    loader = ResumableLoader("train", TaskLoader(signal_self, names, workers=1))
    assert list(loader) == [(name, os.getpid()) for name in names]


def test_what_workers_are_given_can_be_pickled_for_every_source(tmp_path):
    """As spawning needs, which macOS does."""
    for kind in KINDS:
        options = write_corpus(tmp_path / kind, kind)
        for on_the_fly in (False, True):
            data = SpeechDataModule.from_options(
                options | {"normalize_text": on_the_fly},
                ["test"],
                ModelInputs(lang=Lang.build(TEXTS.values())),
                cache_dir=tmp_path / "cache",
                loader=LoaderConfig(on_the_fly=on_the_fly),
            )
            loader = data.split_dataloader("test")
            copy = pickle.loads(pickle.dumps(loader.dataset))
            np.testing.assert_equal(by_id(copy[spec][0] for spec in loader.sampler), by_id(loader))
