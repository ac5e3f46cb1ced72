"""Which search a model's stored settings and a user's overrides call for."""

from dataclasses import asdict, replace

import pytest

from lfmmi import InputError
from lfmmi.recognizer.searches import merge_settings, search_config
from tests.recognizer.numpy_models import recognizer


def chosen(stored, overrides, kind="ctc"):
    return search_config(replace(recognizer(kind).description, decode=stored), overrides)


@pytest.mark.parametrize(
    ("stored", "overrides", "method"),
    [
        ({}, {}, "greedy"),
        ({}, {"lm": "a"}, "graph"),
        ({}, {"spelling_cost": 0}, "graph"),
        ({}, {"token_lm": "a"}, "beam"),
        ({}, {"lm": "a", "method": "none"}, "none"),
        ({"method": "auto", "phrases": ["A"]}, {}, "graph"),
        ({"method": "auto", "phrases": ["A"]}, {"phrases": None}, "greedy"),
        ({"method": "greedy", "spelling_cost": 1}, {}, "greedy"),
        ({"method": "none"}, {"method": "auto"}, "greedy"),
        ({"method": "beam", "token_lm": "a"}, {"rescore_lm": "b"}, "graph"),
        ({"method": "graph", "graph": "a"}, {"token_lm": "b"}, "beam"),
    ],
)
def test_the_users_settings_outrank_the_stored_ones(stored, overrides, method):
    assert chosen(stored, overrides).name == method


def test_a_search_gets_only_its_own_settings_and_a_new_lm_replaces_a_stored_graph():
    config = chosen({"graph": "a", "transition_model": "b", "token_lm": None}, {"lm": "c"})
    assert (config.lm, config.graph, config.transition_model) == ("c", None, None)
    assert not hasattr(config, "beam_size")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"beamsize": 3}, "Did you mean decode.beam_size"),
        ({"method": "viterbi"}, "decode.method is 'viterbi'"),
        ({"method": ["beam"]}, "decode.method is"),
        ({"beam_size": 0}, "decode.beam_size is 0"),
        ({"beam": float("nan")}, "decode.beam is nan"),
        ({"lm": "a", "graph": "b"}, "its own LM"),
        ({"lm": "a", "token_lm": "b"}, "different searches"),
        ({"lm": "a"}, "decode.lm does not suit this transducer"),
    ],
)
def test_a_mistake_is_named_before_any_file_is_read(overrides, message):
    with pytest.raises(InputError, match=message):
        recognizer("transducer", **overrides)


def test_narrow_beams_widen_only_where_the_model_asks_for_that():
    narrow = {"method": "graph", "beam": 8.0, "min_active": 4, "lattice_beam": 0.0}
    assert chosen(narrow, {"nbest": 2}).beam == 8
    widening = narrow | {"widen_beams": True}
    assert (chosen(widening, {}).beam, chosen(widening, {"nbest": 2}).beam) == (8, 15)
    fine_tuned = asdict(merge_settings(widening, {"beam": 9}))
    assert chosen(fine_tuned, {"nbest": 2}).beam == 9
