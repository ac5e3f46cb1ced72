"""The settings of graph decoding that rest on lattices, with an untrained model."""

import json
import math
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import lfmmi
from lfmmi.audio.features import FeatureConfig
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.formats.results import _best_combinations
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.base import Outputs
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches import make_search
from tests import commands
from tests.decoding.spoken import say
from tests.decoding.tiny_gpt import tiny_gpt
from tests.lang.languages import lexicon_lang
from tests.recognizer.test_settings import CTC, LM, files, heard, save, search  # noqa: F401

EITHER = ("ab", "ab")  # Frames that are "ab" as much as "ba". The LM prefers the first.


@pytest.fixture(autouse=True)
def model(files):  # noqa: F811
    save("ctc", CTC, ["ab", "ab", "ba"])


def test_nbest_and_confidences_agree():
    found = heard(search(method="graph", nbest=5, confidence_scale=1), *EITHER)
    (first, best), (second, other) = found.alternatives
    assert (first, second) == ("ab", "ba")
    assert math.exp(found.words[0].score) == pytest.approx(1 / (1 + math.exp(other - best)))
    assert heard(search(method="graph"), *EITHER).alternatives == []
    assert heard(search(method="graph", lattice_beam=0), *EITHER).words[0].score is None
    assert len(heard(search(method="beam", nbest=2), *EITHER).alternatives) == 2


def test_a_long_recordings_alternatives_join_those_of_its_pieces():
    pieces = [[("a", -1), ("a b", -2)], [], [("b c", -1), ("c", -1.5)]]
    assert _best_combinations(pieces, 3) == [("a b c", -2), ("a c", -2.5), ("a b b c", -3)]


def test_json_and_ctm_have_the_words_confidences(capsys):
    settings = {"method": "graph", "insertion_penalty": -5}
    wanted = [math.exp(w.score) for w in lfmmi.load("ctc", **settings).transcribe("a.wav").words]
    assert wanted and all(0 < each <= 1 for each in wanted)
    arguments = ["transcribe", "ctc", "a.wav", *(f"--decode={k}={v}" for k, v in settings.items())]
    commands.lfmmi(*arguments, "--format=json")
    words = json.loads(capsys.readouterr().out)["words"]
    assert [word["confidence"] for word in words] == pytest.approx(wanted, abs=1e-4)
    commands.lfmmi(*arguments, "--format=ctm")
    lines = capsys.readouterr().out.splitlines()
    assert [float(line.split()[5]) for line in lines] == pytest.approx(wanted, abs=1e-4)


def test_each_kind_of_rescoring_lm_opens():
    estimate_lm(["BA"] * 9 + ["AB"], 4).write("big.arpa.gz")
    assert heard(search(rescore_lm="big.arpa.gz", rescore_weight=1), *EITHER).text == "ba"
    for part in tiny_gpt():
        part.save_pretrained("gpt")
    first = dict(heard(search(method="graph", nbest=2), *EITHER).alternatives)
    for name in ("big.arpa.gz", save("lm", LM), "hf:gpt"):
        found = search(rescore_lm=name, nbest=2)
        assert dict(heard(found, *EITHER).alternatives) != pytest.approx(first, abs=0.01)
        assert dict(heard(found.varied(rescore_weight=0), *EITHER).alternatives) == first


def test_phrases_and_spelling_reach_words_that_the_lm_lacks():
    Path("phrases.txt").write_text("BA\nABA :1\n")
    assert heard(search(phrases="phrases.txt"), *EITHER).text == "ba"
    assert heard(search(phrases="phrases.txt"), *"aba").text == "aba"
    assert heard(search(spelling_cost=2), *"babab").text == "babab"
    Path("phrases.txt").write_text("ABA :-0.1\nAB 42 :-1\n")
    assert (
        heard(search(phrases="phrases.txt"), *"aba").text
        == heard(search(method="graph"), *"aba").text
        != "aba"
    )


def test_a_sweep_of_weights_decodes_once():
    estimate_lm(["ba"] * 9 + ["ab"]).write("big.arpa")
    found = search(rescore_lm="big.arpa")
    scores = torch.tensor([[[0, 0, 0.5, 0.5]] * 2]).log()
    grid = [{"rescore_weight": w, "lm_weight": scale} for w in (0, 1) for scale in (0.5, 1)]
    real = GraphDecoder.lattice
    with mock.patch.object(GraphDecoder, "lattice", autospec=True, side_effect=real) as decode:
        texts = found.sweep(Outputs(scores, torch.tensor([2])), grid)
    assert (texts, decode.call_count) == ([["ab"], ["ab"], ["ba"], ["ba"]], 1)
    one_path = search(method="graph", lattice_beam=0)
    grid = [{"insertion_penalty": penalty} for penalty in (0, 14)]
    unsure = torch.tensor([[[0.01, 0, 0.5, 0.5]] * 2]).log()
    assert one_path.sweep(Outputs(unsure, torch.tensor([2])), grid) == [["ab"], [""]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nbest": 0}, "nbest is 0"),
        ({"method": "graph", "lattice_beam": -1}, "lattice_beam is -1"),
        ({"method": "graph", "min_active": -1}, "min_active is -1"),
        ({"confidence_scale": 0}, "confidence_scale is 0"),
        ({"rescore_weight": 2}, "rescore_weight is 2"),
        ({"spelling_cost": -1}, "spelling_cost is -1"),
        ({"rescore_lm": "ctc"}, "not a language model"),
        ({"rescore_lm": "ctc", "lattice_beam": 0}, "needs lattices"),
        ({"rescore_lm": "absent.arpa"}, "absent.arpa"),
        ({"rescore_lm": "other.arpa"}, "none of the graph's words"),
        ({"rescore_lm": "hf:./"}, "cannot be loaded"),
        ({"phrases": "absent.txt"}, "absent.txt"),
        ({"phrases": "absent.txt", "method": "beam"}, "different searches"),
    ],
)
def test_bad_settings_are_named(settings, message):
    estimate_lm(["x y"]).write("other.arpa")
    with pytest.raises(lfmmi.InputError, match=message):
        search(**settings)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(lfmmi.InputError, match=r"pip install 'lfmmi\[hf\]'"):
        search(rescore_lm="hf:gpt")


@pytest.mark.parametrize("context", ["monophone", "biphone"])
def test_each_pause_pays_the_silence_penalty_once(tmp_path, context):
    text = ["X Y", "Y X"] * 5
    lang = lexicon_lang(tmp_path, {"X": ["a"], "Y": ["b"]}, text, context=context)
    features, spec = FeatureConfig(kind="fbank", dims=20), CTC | {"kind": "chain"}
    parts = lang.num_classes, lang, lang.denominator(), estimate_lm(text)
    system = System(spec, features, *parts, {}, False)
    scores = torch.tensor(say(lang, "SIL:3 a:2 SIL:4 b:2", 12))
    outputs = Outputs(scores[None].float(), torch.tensor([len(scores)]))
    free = make_search(system, system.network, {"nbest": 1})
    (text, before), (_, after) = (
        each(outputs)[0].alternatives[0] for each in (free, free.varied(silence_penalty=1.5))
    )
    assert (text, before - after) == ("X Y", pytest.approx(2 * 1.5, abs=1e-4))
    grid = [{"silence_penalty": penalty, "beam": 1000} for penalty in (0, -100)]
    assert free.sweep(outputs, grid) == [["X Y"], [""]]
