"""`hf:FOLDER` as a checkpoint, against `transformers` itself on tiny random models."""

import json
from unittest import mock

import pytest
import soundfile
import torch

import lfmmi
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import graph, search_config
from tests import commands
from tests.commands import metrics, refusal

transformers = pytest.importorskip("transformers")
from tests.models.tiny_pretrained import _WAV2VEC2, save_tiny  # noqa: E402

pytestmark = pytest.mark.xdist_group("pretrained")

# As in most fine-tuned XLS-R models, the blank comes last.
TOKENS = ["A", "B", "|", "C", "'", "[UNK]", "[PAD]"]


def save_ctc(folder, architecture="Wav2Vec2", tokens=TOKENS):
    torch.manual_seed(0)
    cls = getattr(transformers, f"{architecture}ForCTC")
    sizes = {"vocab_size": len(tokens), "pad_token_id": len(tokens) - 1}
    model = cls(cls.config_class(**_WAV2VEC2, **sizes)).eval()
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **special)
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    return model, processor


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    save_ctc(folder := tmp_path_factory.mktemp("model"))
    return f"hf:{folder}"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    torch.manual_seed(0)
    for name in "uv":
        # Steady noise would be passed over as holding no speech.
        loudness = 0.2 * torch.linspace(0, 7, 12345).sin().square()
        soundfile.write(folder / f"{name}.wav", (loudness * torch.randn(12345)).numpy(), 16000)
    (folder / "wav.scp").write_text("".join(f"{n} {folder}/{n}.wav\n" for n in "uv"))
    (folder / "text").write_text("u CAB A\nv ABBA\n")
    (folder / "lm.txt").write_text("cab a\nabba\n")
    return folder


@pytest.mark.parametrize("architecture", ["Wav2Vec2", "Hubert", "WavLM"])
def test_the_greedy_words_are_those_of_transformers(data, tmp_path, architecture):
    model, processor = save_ctc(tmp_path, architecture)
    recognizer = lfmmi.load(f"hf:{tmp_path}")
    for path in data.glob("*.wav"):
        inputs = processor(soundfile.read(path)[0], sampling_rate=16000, return_tensors="pt")
        (text,) = processor.batch_decode(model(**inputs).logits.argmax(-1))
        text = text.replace("[UNK]", " [UNK] ")  # Here a tag is a word of its own.
        assert len(text) > 2 and recognizer.transcribe(path).text.split() == text.split()


def test_it_aligns_and_decodes_with_an_lm_and_phrases(source, data, tmp_path):
    audio = data / "u.wav"
    assert [w.label for w in lfmmi.load(source).align(audio, "CAB A").words] == ["CAB", "A"]
    commands.lfmmi("graph", source, tmp_path / "graph", "--lm", data / "lm.txt")
    closed = lfmmi.load(source, graph=tmp_path / "graph", spelling_cost=None, nbest=3)
    result = closed.transcribe(audio)
    assert set() < {*result.text.split()} <= {"CAB", "A", "ABBA"} and len(result.alternatives) == 3
    assert lfmmi.load(source, lm=data / "lm.txt").transcribe(audio).text != result.text
    (tmp_path / "phrases").write_text("BACCA :30\n")
    favoured = lfmmi.load(source, lm=data / "lm.txt", phrases=tmp_path / "phrases")
    assert "BACCA" in favoured.transcribe(audio).text
    with pytest.raises(lfmmi.InputError, match="holds no word LM"):
        lfmmi.load(source, phrases=tmp_path / "phrases").transcribe(audio)


def test_it_keeps_only_the_best_path_until_more_is_asked_for(source, data, tmp_path):
    def beams(**settings):
        config = search_config(system, {"lm": "lm.arpa", **settings})
        return config.beam, config.min_active, config.lattice_beam

    system = load_checkpoint(source)
    assert beams() == (8, 4, 0)
    assert beams(nbest=2) == beams(phrases="a") == beams(rescore_lm="a") == (15, 200, 8)
    assert beams(nbest=2, beam=9) == (9, 200, 8)
    test = ["data=kaldi", f"data.test={data}", f"cache_dir={tmp_path}", f"out_dir={tmp_path}/out"]
    with mock.patch.object(graph, "GraphDecoder", wraps=graph.GraphDecoder) as decoder:
        lm = f"decode.lm={data}/lm.txt"
        commands.lfmmi("evaluate", f"checkpoint={source}", *test, lm, "lattices=true")
    assert decoder.call_args.kwargs["lattice_beam"] == 8


def test_fine_tuning_starts_from_its_scores_and_stands_alone(source, data, tmp_path):
    test = ["data=kaldi", f"data.test={data}", f"cache_dir={tmp_path}"]
    commands.lfmmi("evaluate", f"checkpoint={source}", *test, f"out_dir={tmp_path}/eval")
    train = ["train", f"finetune_from={source}", *test, f"data.train={data}", "data.val_fraction=0"]
    commands.lfmmi(*train, "trainer.max_epochs=0", f"run_dir={tmp_path}/none")
    for key in ("wer", "log_prob"):
        assert metrics(tmp_path / "none")[key] == pytest.approx(metrics(tmp_path / "eval")[key])
    commands.lfmmi(*train, "trainer.max_steps=6", f"run_dir={tmp_path}/some")
    assert metrics(tmp_path / "some")["log_prob"] > metrics(tmp_path / "eval")["log_prob"]
    before, after = (load_checkpoint(each) for each in (source, tmp_path / "some/final.ckpt"))
    changes = {
        k: (w - before.model.state_dict()[k]).abs().max()
        for k, w in after.model.state_dict().items()
    }
    # The pretrained weights get the gentle rate that model/encoder=pretrained gives them.
    assert 0 < max(v for k, v in changes.items() if "backbone" in k) < changes["head.weight"] / 10


def test_other_models_are_refused(source, data, tmp_path, capsys):
    def message(checkpoint):
        return refusal(capsys, "transcribe", checkpoint, data / "u.wav")

    for architecture in ("hubert", "whisper"):
        save_tiny(architecture, tmp_path / architecture)
        assert "is not a CTC model" in message(f"hf:{tmp_path / architecture}")
    save_tiny("wav2vec2", tmp_path / "bare")
    assert "vocab.json" in message(f"hf:{tmp_path}/bare")
    save_ctc(tmp_path / "phones", tokens=["aa", "ch", "[UNK]", "[PAD]"])
    assert "is not characters" in message(f"hf:{tmp_path}/phones")
    assert f"Did you mean {source}?" in message(source.removeprefix("hf:"))
