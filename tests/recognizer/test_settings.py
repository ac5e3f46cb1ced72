"""How settings choose a search, on untrained models."""

import math
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch

import lfmmi
from lfmmi.audio.features import FeatureConfig
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.base import Outputs
from lfmmi.models.checkpoint import System, load_checkpoint, save_checkpoint
from lfmmi.recognizer.searches import make_search
from tests import commands

TEXTS = ["[a] true [b]", "ab ba"]
CTC = {"kind": "ctc", "encoder": {"kind": "tdnnf", "dim": 8, "bottleneck": 4, "channels": 2}}
LM = {"kind": "lm", "dim": 4}


def save(name, spec, texts=TEXTS, **decode):
    lang = Lang.build(texts, LangConfig(), mmi=False)
    features = FeatureConfig(kind="fbank", dims=20, sample_rate=8000, normalize="mean")
    system = System(spec, features, lang.num_classes, lang, None, estimate_lm(texts), decode, False)
    save_checkpoint(system, name)
    return name


def search(checkpoint="ctc", **overrides):
    system = load_checkpoint(checkpoint)
    return make_search(system, system.network, overrides)


def heard(found, *frames):
    """Decode frames, each given as the characters that are equally likely in it."""
    tokens = [token.replace("<space>", " ") for token in found.description.lang.tokens]
    shares = torch.tensor([[float(token in frame) for token in tokens] for frame in frames])
    return found(Outputs((shares / shares.sum(1, True)).log()[None], torch.tensor([len(frames)])))[
        0
    ]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("ctc", CTC)
    soundfile.write("a.wav", np.random.default_rng(0).random(8000) * np.hanning(8000), 8000)


@pytest.mark.parametrize(
    "overrides",
    [
        {"beam_size": 4},
        {"lm_order": 2},
        {"method": "graph", "words": "words.txt"},
        {"method": "beam", "token_lm_weight": 1},
        {"method": "beam", "merge": False},
    ],
)
def test_a_setting_without_effect_is_named(overrides, caplog):
    search(**overrides)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [each.split(" has no effect")[0] for each in warnings] == [f"decode.{[*overrides][-1]}"]


def test_a_sweep_must_change_something():
    assert search(method="beam").varied(beam_size=2).config.beam_size == 2
    with pytest.raises(lfmmi.InputError, match="token_lm_weight does not affect"):
        search(method="beam").varied(token_lm_weight=1)


def test_another_search_needs_none_of_the_runs_files():
    fused, compiled = save("fused", CTC, token_lm="gone"), save("compiled", CTC, graph="gone")
    assert search(fused, method="greedy").method == "greedy"
    assert search(fused, method="graph").method == "graph"
    assert search(compiled, method="beam").method == "beam"
    assert search(compiled, token_lm=save("lm", LM)).method == "beam"


def test_alternatives_are_distinct_texts():
    assert sorted(t for t, _ in heard(search(method="beam"), "a", "a ", "b ").alternatives) == [
        "a",
        "a b",
        "ab",
    ]


def test_rescoring_with_an_lm_of_other_characters_and_case(caplog):
    found = search(token_lm=save("lm", LM, ["AB BA"]), token_lm_use="rescoring")
    assert sorted(text for text, _ in heard(found, "abt").alternatives) == ["a", "b"]
    assert heard(found, "t").text == "t"
    assert caplog.text.count("is OOV") == 1
    with pytest.raises(lfmmi.InputError, match="token_lm_weight is nan"):
        heard(found.varied(token_lm_weight=math.nan), "a")


def test_a_graph_may_have_any_name_but_replaces_only_a_graph(capsys):
    for _ in range(2):
        commands.lfmmi("graph", "ctc", "HCLG.fst")
    assert heard(search(graph="HCLG.fst"), "a", "b").text == "ab"
    estimate_lm(TEXTS).write("lm.arpa")
    for output in ("lm.arpa", save("other", CTC), "."):
        assert f"error: {output}: " in commands.refusal(capsys, "graph", "ctc", output)


def test_a_search_that_gives_up_says_so(caplog):
    with mock.patch.object(GraphDecoder, "lattice", return_value=Lattice.empty(math.inf)):
        lfmmi.load("ctc", method="graph").transcribe("a.wav")
    assert "a.wav: the search found no whole sentence" in caplog.text


def test_no_score_is_given_for_what_is_no_probability_or_no_text():
    with pytest.raises(lfmmi.InputError, match="unnormalised"):
        lfmmi.load(save("simple", CTC | {"ctc_topology": "simplified"})).score("a.wav", "ab")
    with pytest.raises(lfmmi.InputError, match="one string"):
        lfmmi.load("ctc").score("a.wav", ["ab"])


def test_transcribes_settings(capsys):
    commands.lfmmi("transcribe", "ctc", "a.wav", "--decode", "decode.method=beam")
    for bad in ("a b=1", "lm="):
        assert "KEY=VALUE" in commands.refusal(
            capsys, "transcribe", "ctc", "a.wav", "--decode", bad
        )


@pytest.mark.parametrize(
    "command", ["transcribe ctc a.wav", "graph ctc out", "perplexity --checkpoint lm --text text"]
)
def test_commands_import_a_users_module(command, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    module = f"own_{command.split()[0]}"
    Path(f"{module}.py").write_text("open('imported', 'w').close()")
    Path("text").write_text("ab")
    save("lm", LM)
    commands.lfmmi(*command.split(), "--imports", module)
    assert Path("imported").exists()


@pytest.mark.parametrize("text", ["[a] ab [b]", "true", "'ab ba'"])
def test_align_takes_its_text_as_written_and_leaves_no_stale_textgrid(text):
    align = ["align", "checkpoint=ctc", "audio=a.wav", "out_dir=out"]
    commands.lfmmi(*align, f"text={text}")
    words = [line.split()[4] for line in Path("out/words.ctm").read_text().splitlines()]
    assert words == text.strip("'").split() and Path("out/textgrids/a.TextGrid").exists()
    commands.lfmmi(*align, "text=zzz", status=1)
    assert not Path("out/textgrids/a.TextGrid").exists()
