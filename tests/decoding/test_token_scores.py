"""The confidences of greedy and beam search, against tables that are read by hand."""

import numpy as np
import pytest
import torch

from lfmmi.decoding import Hypothesis, transducer_greedy_search
from lfmmi.decoding.tokens.token_scores import ctc_token_scores, transducer_token_scores
from tests.decoding.toys import CONTEXTS, TableScorer, context_of, random_log_probs
from tests.recognizer.numpy_models import RATE, recognizer, say


def test_a_ctc_token_has_its_peak_before_the_next_token():
    probabilities = [[0.4, 0.6, 0], [0.1, 0.9, 0], [0.3, 0, 0.7], [0.005, 0.995, 0]]
    log_probs = np.log(np.maximum(probabilities, 1e-9))
    found = ctc_token_scores(log_probs, Hypothesis([1, 2, 1], 0.0, [0, 2, 3]))
    np.testing.assert_allclose(np.exp(found), [0.9, 0.7, 0.995], rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_transducers_token_has_its_share_of_the_labels(seed):
    tables, lengths = random_log_probs(seed, 3, 6, CONTEXTS, 4), np.array([6, 0, 4])
    best = transducer_greedy_search(TableScorer(), tables.flatten(2), lengths)
    found = transducer_token_scores(TableScorer(), tables.flatten(2), lengths, best)
    assert best[0].tokens
    for table, hypothesis, scores in zip(tables, best, found, strict=True):
        tokens = hypothesis.tokens
        expected = [
            torch.log_softmax(table[frame, context_of(tokens[:n], 0), 1:], 0)[tokens[n] - 1].item()
            for n, frame in enumerate(hypothesis.frames)
        ]
        np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
@pytest.mark.parametrize("method", ["greedy", "beam"])
def test_a_stream_gives_confidences(kind, method):
    stream = recognizer(kind, method=method).stream(RATE)
    (sentence,) = stream.accept(say("AB CA")) + stream.finish()
    assert [0.5 < np.exp(word.score) <= 1 for word in sentence.words] == [True, True]
