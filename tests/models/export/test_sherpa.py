"""`--format sherpa-onnx`, against the real package and against our own scores and search."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

import lfmmi
from lfmmi.audio.features import Extractor
from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.static import build_static_graph
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.lang import Lang, LangConfig, estimate_lm
from lfmmi.metrics.edits import Errors
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.models.export.check import relative_error, synthetic_audio
from lfmmi.models.export.sherpa_calls import streamed_scores
from tests import commands
from tests.fixtures.checkpoints.make import AUDIO, KINDS, trained
from tests.models.export.stock_sherpa import offline_words, streamed_words
from tests.models.export.tiny import FBANK, TDNNF, TEXTS, random_system

FEATURES = {"kind": "fbank", "dims": 23, "sample_rate": 16000}


def export(system, folder, *options):
    save_checkpoint(system, folder / "model.ckpt")
    commands.lfmmi(
        "export", folder / "model.ckpt", folder / "out", "--format=sherpa-onnx", *options
    )
    return folder / "out"


@pytest.mark.slow
def test_a_ctc_model_of_whole_utterances_gives_our_words(tmp_path):
    system = trained(KINDS["ctc"][0], FEATURES | {"normalize": "mean_variance"}, {})
    folder = export(system, tmp_path)
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "tokens.txt", "README.md"}
    samples, rate = soundfile.read(AUDIO, dtype="float32")
    batch = [(samples, rate), (np.tile(samples, 2), rate)]
    recognizer = lfmmi.load(tmp_path / "model.ckpt")
    ours = [recognizer.transcribe(audio, sample_rate=rate).text.split() for audio, _ in batch]
    assert ours[0] == ["AB", "CA"]
    assert offline_words(folder, system.features, batch) == ours


@pytest.mark.slow
def test_streamed_scores_are_those_of_the_whole_utterance(tmp_path):
    system = random_system({"kind": "ctc", "encoder": TDNNF}, replace(FBANK, dither=0.0))
    folder = export(system, tmp_path)
    audio = synthetic_audio(3, 16000)
    expected = system.network.scores(Extractor(system.features)(audio, 16000))
    plain = Extractor(replace(system.features, normalize="none"))(audio, 16000) - 20.7944
    found = streamed_scores(folder / "streaming.onnx", plain)
    assert len(found) > 80
    assert relative_error(found, expected[: len(found)]) < 1e-4


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_the_demos_chain_model_gives_our_words_through_its_graph(demo, tmp_path):
    assert_our_words(demo, tmp_path, "--int8")


@pytest.mark.slow
def test_the_demos_ctc_model_gives_our_words(tmp_path):
    # After the demo's ten epochs, CTC is so unsure of its spaces that our own dither moves them.
    commands.lfmmi("train", "model=ctc", "trainer.max_epochs=22", f"run_dir={tmp_path}/run")
    assert_our_words(tmp_path / "run", tmp_path / "out")


def assert_our_words(demo, folder, *options):
    """Offline and streaming, but for at most 1% of the words."""
    commands.lfmmi("export", demo / "final.ckpt", folder, "--format=sherpa-onnx", *options)
    paths = sorted(demo.glob("cache/*/test-*/*.wav"))
    audio = [soundfile.read(path, dtype="float32") for path in paths]
    recognizer = lfmmi.load(demo / "final.ckpt")
    ours = [recognizer.transcribe(path).text.split() for path in paths]
    assert sum(map(len, ours)) > 300
    for run in (offline_words, streamed_words):
        found = run(folder, load_checkpoint(demo / "final.ckpt").features, audio)
        assert sum(map(Errors.between, ours, found), Errors()).rate <= 1


@pytest.mark.parametrize(
    "options", [{"mmi": True}, {"mmi": False}, {"context": "biphone"}], ids=str
)
def test_the_static_graph_finds_the_paths_of_our_own_search(options, tmp_path):
    config = LangConfig()
    if "context" in options:
        (tmp_path / "lexicon").write_text("AB a b\nBC b c\nCA c a\nCA c\n")
        config = LangConfig(lexicon=str(tmp_path / "lexicon"), biphone_min_count=1, **options)
    lang, lm = Lang.build(TEXTS, config, mmi=options.get("mmi", True)), estimate_lm(TEXTS)
    fst, words = build_static_graph(lang, lm)
    static = DecodingGraph(ArcTable.from_fst(fst), words, lang.num_classes, lang.topology)
    for seed in range(5):
        scores = 3 * np.random.default_rng(seed).standard_normal((30, lang.num_classes), np.float32)
        found, expected = (
            GraphDecoder(graph, beam=1000.0).lattice(scores).best()
            for graph in (static, build_decoding_graph(lang, lm))
        )
        assert found.text == expected.text != ""
        assert found.cost == pytest.approx(expected.cost, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "features", "message"),
    [("transducer", {}, "CTC and chain models"), ("ctc", {"frame_shift": 0.02}, "every 10 ms")],
)
def test_what_it_cannot_run_is_refused(kind, features, message, tmp_path, capsys):
    system = random_system({"kind": kind, "encoder": TDNNF}, replace(FBANK, **features))
    save_checkpoint(system, checkpoint := tmp_path / "model.ckpt")
    arguments = "export", checkpoint, tmp_path / "out", "--format=sherpa-onnx"
    assert message in commands.refusal(capsys, *arguments)
    assert not (tmp_path / "out").exists()
