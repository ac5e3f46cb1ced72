"""Using an exported folder, and writing one."""

import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import soundfile

import lfmmi
from lfmmi.decoding.graph import builder
from lfmmi.files.array_file import map_arrays, save_arrays
from lfmmi.lang.g2p import G2p
from lfmmi.models import exported
from lfmmi.models.checkpoint import load_checkpoint
from tests import commands
from tests.commands import refusal

FIXTURES = Path(__file__).parents[2] / "fixtures"
STORED, AUDIO = FIXTURES / "export" / "format-1", FIXTURES / "checkpoints" / "tones.flac"
CHECKPOINT = FIXTURES / "checkpoints" / "format-1" / "chain.ckpt"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED / "chain", tmp_path / "copy")


@pytest.mark.parametrize(("kind", "text"), [("chain", "AB CA"), ("transducer", "AB C")])
def test_a_stored_export_transcribes_streams_and_aligns(kind, text):
    recognizer = lfmmi.load(STORED / kind)
    assert recognizer.transcribe(AUDIO).text == text
    samples, rate = soundfile.read(AUDIO)
    assert recognizer.transcribe(samples[:10], sample_rate=rate).text == ""
    stream = recognizer.stream(rate)
    assert [result.text for result in stream.accept(samples) + stream.finish()] == [text]
    assert [word.label for word in recognizer.align(AUDIO, "AB CA").words] == ["AB", "CA"]
    with pytest.raises(lfmmi.InputError, match="Load the checkpoint"):
        recognizer.score(AUDIO, "AB CA")


def test_no_graph_is_built_and_no_g2p_is_trained_even_for_a_new_word(monkeypatch):
    monkeypatch.delattr(builder, "_lm_graph")
    monkeypatch.delattr(G2p, "train")
    result = lfmmi.load(STORED / "chain").transcribe(AUDIO, phrases=["ABCA :50"])
    assert "ABCA" in result.text


def test_another_lm_replaces_the_stored_one(tmp_path):
    (tmp_path / "lm.txt").write_text("BC\n")
    assert "AB" not in lfmmi.load(STORED / "chain", lm=tmp_path / "lm.txt").transcribe(AUDIO).text


def test_threads_and_a_forked_process_share_it():
    recognizer = lfmmi.load(STORED / "chain")
    with ThreadPoolExecutor(4) as pool:
        assert {result.text for result in pool.map(recognizer.transcribe, [AUDIO] * 8)} == {"AB CA"}

    def transcribe():
        assert recognizer.transcribe(AUDIO).text == "AB CA"

    child = multiprocessing.get_context("fork").Process(target=transcribe, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["lfmmi.json", "network.onnx", "description.bin", "graph.bin"])
def test_a_damaged_or_missing_file_is_named(name, copy, capsys):
    content = (copy / name).read_bytes()
    for damaged in (b"", content[:-9], content[:30] + bytes(8) + content[38:], None):
        (copy / name).unlink()
        if damaged is not None:
            (copy / name).write_bytes(damaged)
        message = refusal(capsys, "transcribe", copy, AUDIO)
        assert str(copy / name) in message and "Copy the whole folder again" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade lfmmi"),
        ({"format": "1"}, "is damaged"),
        ({"sha256": dict.fromkeys(["network.onnx", "description.bin", "../x"], "")}, "is damaged"),
    ],
)
def test_a_manifest_of_another_shape_is_refused(change, message, copy):
    manifest = json.loads((copy / "lfmmi.json").read_text())
    (copy / "lfmmi.json").write_text(json.dumps(manifest | change))
    with pytest.raises(lfmmi.InputError, match=rf"lfmmi\.json.*{message}"):
        lfmmi.load(copy)


@pytest.mark.parametrize("key", ["lm", "phrases", "rescore_lm"])
def test_a_description_that_names_a_file_is_refused(key, copy, tmp_path):
    (tmp_path / "words.txt").write_text("BC\n")
    stored = dict(map_arrays(STORED / "chain" / "description.bin"))
    stored["state"]["decode"][key] = str(tmp_path / "words.txt")
    save_arrays(stored, copy / "description.bin")
    exported.write_manifest(copy, parameters=1, int8=False)
    with pytest.raises(lfmmi.InputError, match="names a file outside"):
        lfmmi.load(copy)


def test_the_card_is_the_users_to_edit(copy, capsys):
    (copy / "README.md").write_text("Mine.\n")
    commands.lfmmi("info", copy)
    assert "ONNX, with float weights" in capsys.readouterr().out
    assert "README.md: exists" in refusal(capsys, "export", CHECKPOINT, copy)


def test_mistakes_get_their_remedy(copy, tmp_path, capsys):
    assert "Give its folder" in refusal(capsys, "info", copy / "network.onnx")
    assert "runs on the CPU" in refusal(capsys, "transcribe", copy, AUDIO, "--device=cuda")
    assert "is an export already" in refusal(capsys, "export", copy, tmp_path / "out")
    assert "needs its checkpoint" in refusal(capsys, "graph", copy, tmp_path / "graph")
    language_model = CHECKPOINT.with_name("lm.ckpt")
    assert "a language model" in refusal(capsys, "export", language_model, tmp_path / "out")


@pytest.mark.slow
def test_an_export_replaces_another_and_holds_its_settings_and_no_path(tmp_path, capsys):
    folder = shutil.copytree(STORED / "transducer", tmp_path / "out")
    (folder / "notes.txt").write_text("Mine.\n")
    (tmp_path / "lm.txt").write_text("AB CA\nBC\n")
    (tmp_path / "phrases.txt").write_text("CAB\n")
    settings = {"lm": tmp_path / "lm.txt", "phrases": tmp_path / "phrases.txt", "lm_weight": 0.7}
    options = [f"--decode={key}={value}" for key, value in settings.items() if key != "lm"]
    commands.lfmmi("export", CHECKPOINT, folder, "--lm", settings["lm"], *options)
    assert f"Using the language model from {settings['lm']}." in capsys.readouterr().err
    expected = lfmmi.load(CHECKPOINT, nbest=3, **settings).transcribe(AUDIO).alternatives
    settings["lm"].unlink()
    settings["phrases"].unlink()

    assert not (folder / "joiner.onnx").exists() and (folder / "notes.txt").exists()
    for path in folder.iterdir():
        for place in (tmp_path, Path(lfmmi.__file__).parent, "site-packages"):
            assert str(place).encode() not in path.read_bytes(), path
    recognizer = lfmmi.load(folder, nbest=3)
    assert dict(recognizer.transcribe(AUDIO).alternatives) == pytest.approx(
        dict(expected), abs=1e-2
    )
    assert recognizer.description.lang.fingerprint == load_checkpoint(CHECKPOINT).lang.fingerprint
