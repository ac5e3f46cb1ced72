"""Recognizers made of a description and numpy alone. They hear each of three tones as a letter."""

import numpy as np

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.lang import Lang, LangConfig, estimate_lm
from lfmmi.models.description import Description, Traits
from lfmmi.models.network import Network
from lfmmi.recognizer.recognizer import Recognizer

RATE = 8000
HERTZ = {"A": 400, "B": 1000, "C": 2000, " ": 3000}
TEXTS = ["AB CA", "CA BC", "BC AB"]
FEATURES = FeatureConfig(kind="fbank", dims=20, sample_rate=RATE, normalize="none")


def say(text):
    """Each character's tone for 0.1 s, with 0.1 s of near silence before, between and after."""
    time = np.arange(RATE // 10) / RATE
    parts = [np.zeros_like(time)]
    for letter in text:
        parts += [0.3 * np.sin(2 * np.pi * HERTZ[letter] * time), np.zeros_like(time)]
    samples = np.concatenate(parts)
    return samples + 1e-4 * np.random.default_rng(0).standard_normal(len(samples))


def ctc_function(lang):
    """From features to the log-probabilities of the loudest band's letter, or of the blank."""
    extract = Extractor(FEATURES)
    band_tokens = np.zeros(FEATURES.dims, int)
    for letter in HERTZ:
        token = lang.units.separator if letter == " " else lang.encode(letter)[0]
        band_tokens[extract(say(letter), RATE)[13].argmax()] = token

    def scores(features):
        tokens = np.where(features.max(1) > 22, band_tokens[features.argmax(1)], 0)
        logits = 8 * np.eye(lang.num_classes, dtype=np.float32)[tokens]
        return logits - np.log(np.exp(logits).sum(1, keepdims=True))

    return scores


class NoRepeats:
    """A transducer over CTC's scores, which takes a repeat of its latest label for a blank."""

    def initial_state(self, count, device):
        return (np.zeros(count, np.int64),)

    def step(self, tokens, state):
        return tokens, (tokens,)

    def join(self, encoded, prediction):
        rows, scores = np.arange(len(encoded)), encoded.copy()
        scores[rows, prediction] = -np.inf
        scores[:, 0] = np.maximum(encoded[:, 0], encoded[rows, prediction])
        return scores


def recognizer(kind="ctc", **decode):
    lang = Lang.build(TEXTS, LangConfig(), mmi=False)
    network, traits = ctc_function(lang), Traits(subsampling=1, context=(0, 0))
    if kind == "transducer":
        network = Network(network, NoRepeats())
        traits = Traits(1, ("beam", "greedy"), ("merge", "force_final_blank"), False, (0, 0))
    parts = FEATURES, lang.num_classes, lang, None, estimate_lm(TEXTS), {}, False
    return Recognizer(Description({"kind": kind}, *parts, traits=traits), network, decode)
