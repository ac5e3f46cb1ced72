"""Adapting to a speaker: what it may use, what it leaves behind, and what its outputs say."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from lfmmi.audio.features import Extractor
from lfmmi.evaluation.records import read_records
from lfmmi.files.matrix import read_matrices
from lfmmi.formats.results import Interval, Transcription
from lfmmi.models.base import Outputs
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import make_search
from lfmmi.training.adaptation import adapter, pseudo_labels
from lfmmi.training.adaptation.adapter import SpeakerAdapter
from lfmmi.training.adaptation.perturbation import perturbed
from tests.commands import lfmmi, metrics, refusal

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = FIXTURES / "checkpoints" / "format-1"
TONES = FIXTURES / "checkpoints" / "tones.flac"  # A second of synthetic audio, which says AB CA.


@pytest.fixture
def brief(monkeypatch):
    """Three utterances of the tones are enough speech, and one is not."""
    monkeypatch.setattr(adapter, "MIN_SPEECH_SECONDS", 1.2)
    monkeypatch.setattr(adapter, "PASSES", 2)
    monkeypatch.setattr(adapter, "LEARNING_RATE", 0.002)  # These tiny models are fragile.


def load(kind):
    system = load_checkpoint(MODELS / f"{kind}.ckpt")
    features = Extractor(system.features)(*soundfile.read(TONES))
    return system, SpeakerAdapter(system, make_search(system, system.network)), features


def changed_weights(model, before):
    return {name for name, value in model.state_dict().items() if not value.equal(before[name])}


@pytest.mark.parametrize(
    "kind",
    ["chain", "ctc", "conformer", "ensemble", pytest.param("pretrained", marks=pytest.mark.slow)],
)
def test_a_model_changes_only_within_the_block_and_always_alike(kind, brief):
    system, adapting, features = load(kind)
    before, original = copy.deepcopy(system.model.state_dict()), system.network.scores(features)
    heard, adapted = features.copy(), []
    for seed in (1, 2):
        generator_state = torch.manual_seed(seed).get_state()
        with adapting.adapted_to([features] * 3) as is_adapted:
            assert is_adapted and not system.model.training
            adapted.append(system.network.scores(features))
            changed = changed_weights(system.model, before)
        assert not changed_weights(system.model, before)
        assert torch.get_rng_state().equal(generator_state)
    assert np.array_equal(*adapted) and np.isfinite(adapted[0]).all()
    assert not np.array_equal(adapted[0], original)
    assert np.array_equal(features, heard)
    assert not any("running_" in name or "backbone" in name for name in changed)
    if kind == "ensemble":
        assert {name.split(".")[2] for name in changed if "members" in name} == {"0", "1"}


def test_a_failure_restores_the_weights(brief):
    system, adapting, features = load("ctc")
    before = copy.deepcopy(system.model.state_dict())
    with pytest.raises(KeyboardInterrupt), adapting.adapted_to([features] * 3):
        raise KeyboardInterrupt
    assert not changed_weights(system.model, before)


def test_too_little_speech_leaves_the_model_alone(brief):
    system, adapting, features = load("ctc")
    before = copy.deepcopy(system.model.state_dict())
    for utterances in (
        [],
        [features],
        [features, features[:0], np.tile(features, (9, 1)) * np.nan],
    ):
        with adapting.adapted_to(utterances) as is_adapted:
            assert not is_adapted and not changed_weights(system.model, before)


def test_a_long_utterance_is_cut_in_its_pauses():
    system, _, _ = load("ctc")
    features = np.arange(5000, dtype=np.float32)[:, None]
    spans = [(1, 8), (8, 15), (17, 23), (23.5, 30), (34, 40), (40, 49)]
    labels = ["AB", "BC", "CA", "AB", "CA", "BC"]
    words = [Interval(label, *span, np.log(0.5)) for label, span in zip(labels, spans, strict=True)]
    heard = Transcription(" ".join(labels), words, [])
    segments = list(pseudo_labels.segments_of(system, features, heard))
    assert [system.lang.decode(part.transcript) for part in segments] == ["AB BC", "CA AB", "CA BC"]
    assert [part.features[0, 0] for part in segments] == [0, 1600, 3200]
    assert np.array_equal(np.concatenate([part.features for part in segments]), features)
    assert [part.speech_seconds for part in segments] == [14, 13, 15]
    assert segments[1].confidences[[50, 150, 725, 800]].tolist() == [1, 0.5, 1, 0.5]


def test_silence_does_not_count_as_speech():
    system, _, _ = load("ctc")
    heard = Transcription("AB CA", [Interval("AB", 2, 3), Interval("CA", 13, 14)], [])
    (segment,) = pseudo_labels.segments_of(system, np.zeros((1900, 1), np.float32), heard)
    assert segment.speech_seconds == 3  # Two words, and one second of the pause.


def test_a_word_that_the_model_cannot_spell_is_cut_out():
    system, _, _ = load("ctc")
    features = np.arange(900, dtype=np.float32)[:, None]
    labels = ["XYZ", "AB", "XYZ", "XYZ", "CA", "BC"]
    words = [Interval(label, start, start + 1) for start, label in enumerate(labels, 1)]
    heard = Transcription(" ".join(labels), words, [])
    segments = pseudo_labels.segments_of(system, features, heard)
    found = [(part.words, *part.features[[0, -1], 0]) for part in segments]
    assert found == [(["AB"], 200, 299), (["CA", "BC"], 500, 899)]


def test_confidences_follow_their_frames_through_the_warps(monkeypatch):
    monkeypatch.setattr("lfmmi.training.adaptation.perturbation.spec_augment", lambda *_: None)
    config = load("ctc")[0].features
    ramp = np.linspace(0, 1, 500, dtype=np.float32)
    segment = pseudo_labels.Segment(ramp[:, None].repeat(config.dims, 1), ramp, ["AB"], [1, 2], 5)
    changed = perturbed(segment, config, np.random.default_rng(0))
    np.testing.assert_allclose(changed.features[:, 0], changed.confidences, atol=1e-4)
    assert np.abs(changed.confidences - np.linspace(0, 1, len(changed.features))).max() > 0.01


def test_adapting_makes_its_own_words_likelier(brief, monkeypatch):
    monkeypatch.setattr(adapter, "perturbed", lambda segment, *_: segment)
    system, adapting, features = load("ctc")
    before = system.network.text_log_prob(system.lang, features, "AB CA")
    with adapting.adapted_to([features] * 3):
        assert system.network.text_log_prob(system.lang, features, "AB CA") > before


@pytest.mark.parametrize("rate", [50, float("nan")])
def test_a_run_that_diverges_is_undone(rate, brief, monkeypatch):
    monkeypatch.setattr(adapter, "LEARNING_RATE", rate)
    system, adapting, features = load("ctc")
    before = copy.deepcopy(system.model.state_dict())
    with adapting.adapted_to([features] * 3) as is_adapted:
        assert not is_adapted and not changed_weights(system.model, before)
    assert "lose most of its words" in adapting.why_not


def test_each_frame_teaches_by_its_weight():
    scores = torch.ones(2, 3, 1, requires_grad=True)
    main, other = scores * 1, scores * 2
    outputs = Outputs(main, torch.tensor([3, 2]), {"output": main, "output-xent": other})
    adapter.weigh_gradients(outputs, [np.repeat([1, 0.5, 0], 3), np.repeat([0.25, 1], 3)])
    (main + other).sum().backward()
    assert scores.grad[:, :, 0].tolist() == [[3, 1.5, 0], [0.75, 3, 0]]


def evaluate(folder, speakers, text, *settings):
    """Each utterance's scores, and the folder of results."""
    folder.mkdir()
    samples, rate = soundfile.read(TONES)
    files = {"wav.scp": "", "utt2spk": "", "text": ""}
    for speaker, count in speakers.items():
        for key in (f"{speaker}{number}" for number in range(count)):
            noise = np.random.default_rng(list(key.encode())).normal(0, 0.001, len(samples))
            soundfile.write(folder / f"{key}.wav", samples + noise, rate)
            for name, value in zip(files, (f"{key}.wav", speaker, text), strict=True):
                files[name] += f"{key} {value}\n"
    for name, content in files.items():
        if text or name != "text":
            (folder / name).write_text(content)
    out = folder / "out"
    data = ["data=kaldi", f"data.test={folder}", f"out_dir={out}", "report_audio=false"]
    lfmmi("evaluate", f"checkpoint={MODELS}/chain.ckpt", *data, "save_outputs=true", *settings)
    return {
        key: np.array(matrix) for key, matrix in read_matrices(out / "outputs.scp").items()
    }, out


@pytest.mark.slow
def test_a_speakers_scores_depend_only_on_their_own_audio(brief, tmp_path, capsys):
    stored = (MODELS / "chain.ckpt").read_bytes()
    everyone = {"ann": 3, "bob": 3, "cy": 1}
    plain, plain_out = evaluate(tmp_path / "plain", everyone, "AB CA")
    assert metrics(plain_out)["adapted_speakers"] is None
    assert "dapted" not in capsys.readouterr().out
    adapted, out = evaluate(tmp_path / "adapted", everyone, "AB CA", "adapt=speaker")
    printed = capsys.readouterr().out
    assert not np.allclose(adapted["bob0"], plain["bob0"], atol=1e-4)
    np.testing.assert_allclose(adapted["cy0"], plain["cy0"], atol=1e-5)
    for name, text in (("wrong", "BC ZEBRA"), ("untranscribed", None)):
        alone, _ = evaluate(tmp_path / name, {"bob": 3}, text, "adapt=speaker")
        assert np.array_equal(alone["bob0"], adapted["bob0"])
    assert (MODELS / "chain.ckpt").read_bytes() == stored

    assert metrics(out)["adapted_speakers"] == ["ann", "bob"]
    assert read_records(out / "records.jsonl").header.adapted_speakers == ["ann", "bob"]
    lfmmi("score", out)
    for text in (printed, capsys.readouterr().out, (out / "report.html").read_text()):
        assert "Adapted to 2 of 3 speakers" in text


@pytest.mark.slow
def test_a_sweep_and_a_trainer_go_with_adaptation(brief, tmp_path):
    data = tmp_path / "data"
    settings = [f"data.val={data}", "sweep.lm_weight=[0.5]", "+trainer.enable_progress_bar=false"]
    _, out = evaluate(data, {"ann": 3}, "AB CA", "adapt=speaker", *settings)
    header = read_records(out / "records.jsonl").header
    assert (header.adapted_speakers, header.settings["lm_weight"]) == (["ann"], 0.5)


def test_transcribe_says_which_recordings_it_adapted_to(brief, tmp_path, capsys):
    samples, rate = soundfile.read(TONES)
    long, short = tmp_path / "long.wav", shutil.copy(TONES, tmp_path)
    soundfile.write(long, np.tile(samples, 3), rate)

    def transcribe(*arguments):
        lfmmi("transcribe", MODELS / "chain.ckpt", *arguments)
        return capsys.readouterr()

    with_scores = ["--format=json", "--decode=nbest=1"]
    printed = transcribe(long, short, "--adapt", *with_scores)
    first, second = map(json.loads, printed.out.splitlines())
    assert (first.pop("adapted"), second.pop("adapted")) == (True, False)
    assert "long.wav: adapted" in printed.err and "tones.flac: not adapted" in printed.err
    plain = [*map(json.loads, transcribe(long, short, *with_scores).out.splitlines())]
    assert first != plain[0] and second == plain[1]
    assert transcribe(long, "--adapt", "--format=ctm").out.startswith(";; Adapted")
    assert transcribe(long, "--adapt", "--format=vtt").out.startswith("WEBVTT\n\nNOTE Adapted")
    assert "Adapted" not in transcribe(short, "--adapt", "--format=vtt").out


def test_transcribe_refuses_what_cannot_adapt(capsys):
    def refused(model, *options):
        return refusal(capsys, "transcribe", model, TONES, "--adapt", *options)

    assert "cannot --stream" in refused(MODELS / "ctc.ckpt", "--stream")
    assert "chain and CTC" in refused(MODELS / "transducer.ckpt")
    export = next((FIXTURES / "export").rglob("network.onnx")).parent
    assert "Give its checkpoint" in refused(export)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["adapt=true"], "Choose from: speaker"),
        (["adapt=speaker", "decode.method=none"], "decode.method is none"),
        (["adapt=speaker", f"checkpoint={MODELS}/transducer.ckpt"], "chain and CTC"),
        (["adapt=speaker", "trainer=ddp", "trainer.devices=2"], "one process"),
    ],
)
def test_evaluate_refuses_what_cannot_adapt(settings, message, tmp_path, capsys):
    (tmp_path / "wav.scp").write_text(f"a {TONES}\n")
    data = ["data=kaldi", f"data.test={tmp_path}", f"out_dir={tmp_path}/out"]
    assert message in refusal(capsys, "evaluate", f"checkpoint={MODELS}/ctc.ckpt", *data, *settings)
