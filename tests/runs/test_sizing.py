"""Batch sizes and epochs that follow the size of the corpus."""

from types import SimpleNamespace

import numpy as np
import pytest

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.runs.epochs import automatic_epochs
from tests.commands import SMALL_ENCODER, lfmmi


@pytest.mark.parametrize(("utterances", "cap"), [(100, 1000), (2000, 2000), (20_000, 5000)])
def test_a_small_corpus_gets_small_batches_and_loses_no_long_utterance(utterances, cap):
    lengths = np.append(np.full(utterances - 49, 100), 4900)
    batches = list(LoaderConfig().sampler(lengths[:, None]))
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert [len(lengths) - 1] in batches
    assert 0.9 * cap <= 100 * max(map(len, batches)) <= cap


def test_a_given_size_is_kept():
    lengths = np.full((100, 1), 100)
    assert len(LoaderConfig(batch_size=50).sampler(lengths)) == 2
    assert len(LoaderConfig(max_frames=5000).sampler(lengths)) == 2


@pytest.mark.parametrize(
    ("kind", "minutes", "epochs"),
    [("fbank", 1, 100), ("fbank", 20, 60), ("stored", 600, 40), ("none", 1, 40)],
)
def test_a_small_corpus_of_speech_gets_more_epochs(kind, minutes, epochs):
    data = SimpleNamespace(features=FeatureConfig(kind), training_frames=minutes * 6000)
    data.corpus = SimpleNamespace(unlabeled=None)
    assert automatic_epochs(data) == epochs


@pytest.mark.parametrize(("limit", "updates"), [([], 3), (["trainer.max_steps=5"], 5)])
def test_a_run_takes_the_automatic_epochs_unless_it_is_given_steps(
    tiny, tmp_path, monkeypatch, limit, updates
):
    monkeypatch.setattr("lfmmi.runs.epochs.automatic_epochs", lambda data: 3)
    quick = ["limit_train_batches=1", "limit_val_batches=0", "log_every_n_steps=1"]
    settings = [f"trainer.{setting}" for setting in ["max_epochs=auto", *quick]]
    settings += ["loader.max_frames=400", "model=ctc", "save.keep_epochs=0", *limit]
    lfmmi("train", *tiny, *SMALL_ENCODER, *settings, f"run_dir={tmp_path}")
    (table,) = (tmp_path / "logs").rglob("*.csv")
    assert len(table.read_text().splitlines()) == 2 + updates  # The header and the test.
