"""The cache of units, denominators and word LMs."""

import os
from unittest import mock

import numpy as np
import pytest

from lfmmi.cli.hydra.config import compose
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.lang.lang import Lang
from lfmmi.training import preparation
from lfmmi.training.config import SystemConfig
from lfmmi.training.differences import differences
from lfmmi.training.state_cache import cached_state
from tests.commands import SMALL_ENCODER


def described(folder, *overrides, texts=("a b", "b a", "a c"), cache="cache"):
    ids = [str(row) for row in range(len(texts))]
    features = [np.zeros((9, 3), np.float32)] * len(texts)
    train = Split("train", ids, list(texts), ids, features=features, num_frames=np.full(3, 9))
    corpus = Corpus(train, None, {})
    overrides = [f"lang.lexicon={folder}/dict", *overrides]
    config = SystemConfig.parse(compose("train", [*SMALL_ENCODER, *overrides]))
    data = SpeechDataModule(corpus, None, cache_dir=folder / cache)
    return preparation.new_system(config, data).describe()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "dict").mkdir()
    (tmp_path / "dict/lexicon.txt").write_text("a A\nb B\n")
    return tmp_path


def test_a_second_start_builds_nothing_but_warns_again(folder, caplog):
    first = described(folder)
    with (
        mock.patch.object(Lang, "build", side_effect=AssertionError),
        mock.patch.object(Lang, "denominator", side_effect=AssertionError),
        mock.patch("lfmmi.training.word_lm.estimate_lm", side_effect=AssertionError),
    ):
        assert not differences(described(folder), first)
    assert caplog.text.count("lacks 1 of the transcripts' words") == 2


@pytest.mark.parametrize("change", ["text", "lexicon", "lang.topology=ctc", "decode.lm_order=1"])
def test_a_change_meets_no_stale_entry(folder, change):
    before = described(folder)
    overrides = [change] if "=" in change else []
    options = {"texts": ("a b", "b b", "a c")} if change == "text" else {}
    if change == "lexicon":
        (folder / "dict/lexicon.txt").write_text("a A\nb C\n")
    after = described(folder, *overrides, **options)
    assert differences(after, before)
    assert not differences(after, described(folder, *overrides, **options, cache="fresh"))


def test_a_lexicon_from_a_pipe_meets_no_stale_entry(folder):
    def through_a_pipe(lexicon):
        reader, writer = os.pipe()
        os.write(writer, lexicon)
        os.close(writer)
        try:
            return described(folder, f"lang.lexicon=/dev/fd/{reader}")
        finally:
            os.close(reader)

    assert differences(through_a_pipe(b"a A\nb B\n"), through_a_pipe(b"a A\nb C\n"))


def test_a_damaged_entry_is_remade(tmp_path):
    def get(value):
        return cached_state(tmp_path, "x", ["source"], lambda: {"value": value})["value"]

    assert (get(1), get(2)) == (1, 1)
    (path,) = tmp_path.glob("lang/*.pt")
    path.write_bytes(path.read_bytes()[:-40])
    assert (get(3), get(4)) == (3, 3)
