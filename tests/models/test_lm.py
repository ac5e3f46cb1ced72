import itertools
import math

import pytest
import torch

from lfmmi.batch import Batch
from lfmmi.decoding.tokens.ctc_beam import ctc_beam_search
from lfmmi.errors import InputError
from lfmmi.models.lm import LanguageModel

SENTENCES = [[1, 2, 1, 1, 2, 2, 2, 1, 2, 1, 1], [], [2], [2, 1, 1, 2]]


@pytest.fixture(params=["lstm", "transformer"])
def lm(request):
    torch.manual_seed(0)
    return LanguageModel(3, architecture=request.param, dim=8, heads=2, context=3).eval()


def text_batch(sentences, scorable):
    names = [str(row) for row in range(len(sentences))]
    rows = [torch.tensor(tokens, dtype=torch.int64) for tokens in sentences]
    return Batch(
        ids=names,
        speakers=names,
        texts=names,
        features=torch.zeros(len(rows), 0, 0),
        lengths=torch.zeros(len(rows), dtype=torch.int64),
        scorable=torch.tensor(scorable),
        targets=torch.nn.utils.rnn.pad_sequence(rows, batch_first=True),
        target_lengths=torch.tensor([len(row) for row in rows]),
    )


def stepwise(lm, tokens):
    state, total = lm.initial_state(1, torch.device("cpu")), 0.0
    shapes = [part.shape for part in state]
    for previous, token in itertools.pairwise([0, *tokens, 0]):
        log_probs, state = lm.step(torch.tensor([previous]), state)
        assert [part.shape for part in state] == shapes
        total += log_probs[0, token].item()
    return total


def test_a_padded_batch_scores_as_one_token_at_a_time(lm):
    expected = [stepwise(lm, tokens) for tokens in SENTENCES]
    objective = lm(text_batch(SENTENCES, [True] * 4))
    assert objective.log_prob.tolist() == pytest.approx(expected, abs=1e-5)
    assert objective.loss.item() == pytest.approx(-sum(expected), abs=1e-4)
    assert objective.num_frames.tolist() == [12, 1, 2, 5]
    assert lm.sentence_log_probs(SENTENCES) == pytest.approx(expected, abs=1e-5)


def test_all_sentences_sum_to_one(lm):
    with torch.no_grad():
        lm.head.bias[0] += 3
    sentences = [s for n in range(8) for s in itertools.product([1, 2], repeat=n)]
    assert sum(map(math.exp, lm.sentence_log_probs(sentences))) == pytest.approx(1, abs=1e-3)


def test_unspellable_text_is_invalid_and_every_parameter_still_has_a_gradient(lm):
    objective = lm(text_batch([[]], [False]))
    objective.loss.backward()
    assert objective.log_prob.item() == -math.inf and not objective.valid.any()
    assert all((parameter.grad == 0).all() for parameter in lm.parameters())


def test_rescoring_an_unpruned_list_equals_shallow_fusion(lm):
    log_probs, lengths = torch.randn(1, 4, 3).log_softmax(-1), torch.tensor([4])
    weights = {"lm_weight": 0.7, "insertion_bonus": 0.2}
    (fused,) = ctc_beam_search(log_probs, lengths, beam_size=40, lm=lm, **weights)
    (plain,) = ctc_beam_search(log_probs, lengths, beam_size=40)
    _, nothing, rescored = lm.rescore([plain[:2], [], plain], **weights)
    assert nothing == []
    assert [h.tokens for h in rescored] == [h.tokens for h in fused] != [h.tokens for h in plain]
    assert [h.score for h in rescored] == pytest.approx([h.score for h in fused], abs=1e-4)


@pytest.mark.parametrize(
    "options", [{"architecture": "gru"}, {"layers": 0}, {"architecture": "transformer", "dim": 7}]
)
def test_bad_options(options):
    with pytest.raises(InputError, match=r"model\."):
        LanguageModel(3, **options)
