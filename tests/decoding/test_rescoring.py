import numpy as np
import pytest
import torch

from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.lattices import neural_rescoring
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.decoding.lattices.neural_rescoring import CausalLmRescorer, TokenLmRescorer
from lfmmi.decoding.lattices.rescoring import NgramRescorer, interpolate, rescore
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.lm import LanguageModel
from tests.decoding.enumerated import graph_of, random_case
from tests.decoding.tiny_gpt import tiny_gpt

TEXT = ["a b c a", "b b a", "c", "a b c c b a b", "a a a b c"]


def lattice_of(seed=3, frames=5):
    graph, scores = random_case(seed, frames)
    return GraphDecoder(graph, beam=1000, lattice_beam=1000).lattice(scores)


def paths(lattice):
    return {path.text: path for path in lattice.nbest(10**6)}


def rescored(lattice, lm, weight=1.0):
    return paths(interpolate(*rescore(lattice, lm), weight))


def exact(lm):
    lm.context, lm.max_arcs_per_word = 100, 10**6
    return lm


@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_an_ngram_model_of_any_order_scores_every_sentence_exactly(order, weight):
    lattice, lm = lattice_of(), estimate_lm(TEXT, order)
    old, new = paths(lattice), rescored(lattice, NgramRescorer(lm), weight)
    assert old.keys() == new.keys() and len(old) > 20
    for text, path in old.items():
        wanted = (1 - weight) * path.graph_cost - weight * lm.sentence_log_prob(
            text.lower().split()
        )
        assert new[text].graph_cost == pytest.approx(wanted, abs=1e-4)
        assert (new[text].acoustic_cost, new[text].spans) == (path.acoustic_cost, path.spans)


def test_a_word_that_the_lm_lacks_keeps_its_first_cost():
    graph = graph_of([(0, 1, 1, 1, 0.5), (1, 2, 1, 2, 7.0)], [np.inf, np.inf, 0])
    lm = estimate_lm(["A C", "C"], 2)
    (path,) = rescored(GraphDecoder(graph).lattice(np.zeros((2, 3))), NgramRescorer(lm)).values()
    first, _, end = lm.word_log_probs([["A", "B"]])[0]
    assert path.graph_cost == pytest.approx(7 - first - end)
    (nothing,) = rescored(Lattice.empty(np.inf), NgramRescorer(lm)).values()
    assert nothing.cost == np.inf


def test_the_beam_shrinks_to_the_lms_budget():
    lattice, lm = lattice_of(frames=12), NgramRescorer(estimate_lm(TEXT, 3))
    lm.max_arcs_per_word = 4
    split, _ = rescore(lattice, lm)
    assert split.num_arcs <= 4 * (len(lattice.best().words) + 1) < lattice.num_arcs
    near = [path for path in lattice.nbest(50) if path.cost <= lattice.best().cost + split.beam]
    assert split.nbest(len(near)) == near and len(near) > 1


@pytest.mark.parametrize("architecture", ["lstm", "transformer"])
def test_a_token_lm_gives_each_sentence_its_probability(architecture):
    torch.manual_seed(0)
    lang = Lang.build(TEXT, LangConfig(), mmi=False)
    model = LanguageModel(lang.num_classes, architecture=architecture, dim=8, context=16).eval()
    found = rescored(lattice_of(), exact(TokenLmRescorer(model, lang)))
    wanted = model.sentence_log_probs([lang.encode(text.lower()) for text in found])
    assert [-path.graph_cost for path in found.values()] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-4), (True, 0.2)])
def test_a_causal_lm_gives_each_sentence_its_probability(monkeypatch, bfloat16, tolerance):
    monkeypatch.setattr(neural_rescoring, "_MAX_BLOCK_TOKENS", 16)
    monkeypatch.setattr(neural_rescoring, "cpu_has", lambda feature: bfloat16)
    (model, tokenizer), plain = tiny_gpt(), tiny_gpt()[0]
    lm = exact(CausalLmRescorer("tiny", model, tokenizer, recase=True))
    lm.to(torch.device("cpu"))
    lattice = lattice_of()
    lattice.graph_cost[:] = 0  # The sentence's end keeps this.
    for text, path in rescored(lattice, lm).items():
        written = text.capitalize().replace(" c", " C")  # Its commoner form.
        tokens = torch.tensor([0, *tokenizer.encode(written)])
        log_probs = plain(tokens[None]).logits[0, :-1].log_softmax(1)
        wanted = log_probs.gather(1, tokens[1:, None]).sum().item()
        assert -path.graph_cost == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize("window", [4, 12])
@pytest.mark.parametrize("kind", ["GPTNeo", "Mistral"])
def test_local_attention_sees_each_path_as_it_would_alone(kind, window):
    import transformers

    sizes = {"vocab_size": 12, "hidden_size": 8, "max_position_embeddings": 64}
    if kind == "GPTNeo":
        layers = [[["global", "local"], 1]]
        sizes |= {"num_layers": 2, "num_heads": 2, "attention_types": layers, "window_size": window}
    else:
        sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
        sizes |= {"intermediate_size": 8, "sliding_window": window}
    tokenizer = tiny_gpt()[1]
    config = getattr(transformers, f"{kind}Config")(**sizes, initializer_range=0.5)
    model = getattr(transformers, f"{kind}ForCausalLM")(config).eval()
    lattice = lattice_of()
    lattice.graph_cost[:] = 0
    found = rescored(lattice, exact(CausalLmRescorer("tiny", model, tokenizer, recase=False)))
    for text, path in found.items():
        tokens = torch.tensor([0, *tokenizer.encode(text)])
        log_probs = model(tokens[None]).logits[0, :-1].log_softmax(1)
        wanted = log_probs.gather(1, tokens[1:, None]).sum().item()
        assert -path.graph_cost == pytest.approx(wanted, abs=1e-4)


def test_what_a_causal_lm_cannot_do_is_refused():
    model, tokenizer = tiny_gpt()
    with pytest.raises(InputError, match="reads 32 tokens, and an utterance has 40"):
        CausalLmRescorer("tiny", model, tokenizer, True).costs(range(-1, 39), ["A"] * 40)
    forward = model.forward
    model.forward = lambda input_ids, **_: forward(input_ids)
    with pytest.raises(InputError, match="cannot be given an attention mask"):
        CausalLmRescorer("tiny", model, tokenizer, True)
