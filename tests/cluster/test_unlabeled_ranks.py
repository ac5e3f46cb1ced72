"""Labelling `data.unlabeled` on several ranks, and resuming with the same labels."""

import re
import shutil
import signal

import pytest

from lfmmi.data.sources.corpora.digits import audio_folder
from lfmmi.data.sources.load import load_corpus
from tests.cluster.jobs import assert_same_run, stored

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster-resume")]


@pytest.fixture(scope="module")
def settings(server, tmp_path_factory):
    """Two shards of unlabeled audio, and a model that hears words in it."""
    root = tmp_path_factory.mktemp("unlabeled")
    options = {"kind": "digits", "test_utterances": 70}
    audio = audio_folder(load_corpus(options, cache_dir=root, splits=["test"]).tests["test"])
    server.train(root / "source", "trainer.max_epochs=15", "trainer.check_val_every_n_epoch=20")
    return [
        f"data.unlabeled={audio}",
        f"finetune_from={root}/source/final.ckpt",
        "decode.method=auto",
        "loader.batch_size=8",
        "loader.relabel_every=1",
        "augment.speeds=[1.0]",
    ]


def test_a_killed_run_goes_on_with_the_same_labels(server, settings, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    done = server.train(whole, *settings, ranks=2)
    assert len(re.findall(r"Labelled again: [1-9]", done.console())) == 2
    epoch = min(batch["update"] for batch in done.batches() if batch["epoch"] == 1)
    assert epoch > 3
    for moment in [("step", 3), ("epoch end", epoch), ("step", epoch + 3)]:
        shutil.rmtree(server.folder / "cache/model-labelled")
        fault = (*moment, "KILL")
        server.train(killed, *settings, ranks=2, fault=fault, expect=-signal.SIGKILL)
    server.train(killed, *settings, ranks=2)
    assert_same_run(killed, whole)


def test_the_labels_do_not_depend_on_the_ranks(server, settings, tmp_path):
    labels = []
    for ranks in (1, 2):
        shutil.rmtree(server.folder / "cache/model-labelled", ignore_errors=True)
        server.train(tmp_path / f"{ranks}", *settings, "trainer.max_epochs=1", ranks=ranks)
        labels.append(stored(tmp_path / f"{ranks}/checkpoints/last.ckpt")["progress"]["data"])
    assert labels[0]["labels"] == labels[1]["labels"]
    texts = list(labels[0]["labels"].values())
    assert any(texts[:64]) and any(texts[64:])  # Each of the two shards has words.
