"""Streams of the real networks, with random weights."""

import numpy as np
import pytest
import torch

from lfmmi import Recognizer
from lfmmi.audio.feature_stream import FeatureStream
from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.lang import Lang, LangConfig, estimate_lm
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.stream.scores import ScoreStream
from tests.recognizer.numpy_models import RATE, TEXTS, say

TDNNF = {"kind": "tdnnf", "dim": 16, "bottleneck": 4, "strides": [1, 2, 2], "channels": 4}
CONFORMER = {"kind": "conformer", "dim": 8, "layers": 2, "heads": 2, "kernel_size": 3}
MODELS = [
    ("chain", TDNNF | {"look_ahead": 3, "front_end": "subsampled"}),
    ("ctc", CONFORMER | {"look_back": 4, "look_ahead": 3, "subsampling": 4}),
    ("transducer", TDNNF),
]


def system_of(kind, encoder):
    torch.manual_seed(0)
    lang = Lang.build(TEXTS, LangConfig(units="characters"), mmi=kind == "chain")
    pruned = {"prune_range": 5} if kind == "transducer" else {}
    system = System(
        spec={"kind": kind, "encoder": encoder, **pruned},
        features=FeatureConfig("fbank", 20, RATE, normalize="running_mean"),
        num_classes=lang.num_classes,
        lang=lang,
        denominator=lang.denominator() if kind == "chain" else None,
        word_lm=estimate_lm(TEXTS),
        decode={},
        normalize_text=False,
    )
    system.model.eval()
    return system


@pytest.mark.parametrize(("kind", "encoder"), MODELS)
@pytest.mark.parametrize("rate", [RATE, 44100])
def test_random_cuts_give_the_scores_of_the_whole(kind, encoder, rate):
    system, rng = system_of(kind, encoder), np.random.default_rng(0)
    extractor = Extractor(system.features)
    for seconds in (0.03, 0.11, 2.013):
        samples = rng.normal(0, 0.1, round(seconds * rate)).astype(np.float32)
        pieces = np.split(samples, np.sort(rng.integers(0, len(samples), 25)))
        features = FeatureStream(extractor, rate)
        scores = ScoreStream(
            system.network.continued_scores, system.subsampling, system.traits.context
        )
        found = []
        for piece in pieces:
            last = piece is pieces[-1]
            found.append(scores.accept(features.accept(piece, last=last), last=last))
        found = np.concatenate([chunk for chunk in found if chunk is not None])
        expected = system.network.scores(extractor(samples, rate))
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("kind", "encoder"), MODELS)
def test_a_short_stream_has_the_offline_words(kind, encoder):
    system, samples = system_of(kind, encoder), say("ABC")
    decode = {"insertion_penalty": -20.0} if kind == "chain" else {}  # Or it would write nothing.
    model = Recognizer(system, system.network, decode)
    stream = model.stream(RATE)
    sentences = stream.accept(samples) + stream.finish()
    words = [(word.label, word.start) for sentence in sentences for word in sentence.words]
    offline = model.transcribe(samples, sample_rate=RATE)
    assert words and words == [(word.label, word.start) for word in offline.words]
