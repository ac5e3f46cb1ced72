"""Confidences fall where the words do not fit the audio, though they have no rival."""

import math

import numpy as np
import pytest

import lfmmi
from lfmmi.data.sources.corpora.digits import LEXICON, SAMPLE_RATE
from lfmmi.data.sources.corpora.synthesiser import Voice, speak
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.kaldi import read_kaldi_graph
from lfmmi.decoding.lattices.acoustic_fit import confidence_ceilings
from lfmmi.files.matrix import read_matrices
from lfmmi.lang.lang import Lang
from lfmmi.lm.ngram import ArpaLm
from tests.decoding.spoken import say


def ceilings(mmi, spoken, loudness):
    lang = Lang.build(["abc defghijklmnopqrstuvwxyz"], mmi=mmi)
    graph = build_decoding_graph(lang, ArpaLm.uniform(["abc"]))
    scores = say(lang, " ".join(f"{letter}:3" for letter in spoken), loudness)
    scores = np.concatenate([scores, say(lang, "<space>:1", 9)] * 5)[:-1]
    path = GraphDecoder(graph, insertion_penalty=-5).decode(scores)
    assert path.text == " ".join(["abc"] * 5)
    return confidence_ceilings(path, scores, graph.fillers, is_ctc=not mmi)


@pytest.mark.parametrize("mmi", [False, True])
def test_the_only_word_is_sure_only_if_it_is_clearly_heard(mmi):
    assert ceilings(mmi, "abc", 8).min() == 1
    assert ceilings(mmi, "abc", 1.5).max() < 0.3  # The scores are nearly flat.
    assert ceilings(mmi, "axc", 8).max() < 0.4  # They peak on another letter.


def test_speech_through_kaldis_graph_stays_sure(shared):
    root = shared / "kaldi_exp"
    files = ("exp/e2e/graph/HCLG.fst", "exp/e2e/final.mdl", "data/lang/words.txt")
    decoder = GraphDecoder(read_kaldi_graph(*(root / name for name in files)))
    texts = dict(map(str.split, (root / "data/test/text").read_text().splitlines()))
    right = []
    for key, scores in read_matrices(root / "expected/test_nnet_output.scp").items():
        if (path := decoder.decode(scores)).text == texts[key]:
            right += confidence_ceilings(path, scores, [], is_ctc=False).tolist()
    assert len(right) > 30 and np.mean(right) > 0.9


def test_synthetic_music_and_noise_give_no_confident_word_and_speech_does(shared):
    recognizer, random = lfmmi.load(shared / "faults/digits.ckpt"), np.random.default_rng(0)

    def confidences(samples):
        samples = 0.3 * samples / np.abs(samples).max()
        words = recognizer.transcribe(samples, sample_rate=SAMPLE_RATE).words
        return [math.exp(word.score) for word in words]

    time = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
    since_note = time % 0.3
    pitch = 150 * 2 ** (random.integers(0, 20, 21)[(time / 0.3).astype(int)] / 12)
    tone = sum(np.sin(2 * np.pi * n * pitch * since_note) / n for n in range(1, 8))
    sounds = [
        tone * np.exp(-8 * since_note),
        tone * np.sin(np.pi * since_note / 0.3),
        random.normal(size=len(time)) * np.exp(-20 * since_note),
        np.sin(2 * np.pi * (800 * time + 30 * np.sin(9 * time))) * (np.sin(5 * time) > -0.5),
    ]
    heard = [confidence for sound in sounds for confidence in confidences(sound)]
    assert len(heard) > 10 and max(heard) < 0.6
    speech, _ = speak([word[0].split() for word in LEXICON.values()], Voice.draw(random), random)
    heard = confidences(speech)
    assert len(heard) == len(LEXICON) and min(heard) > 0.9
