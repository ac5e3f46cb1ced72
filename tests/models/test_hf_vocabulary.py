"""The ways in which the CTC models of `transformers` lay out their vocabularies."""

import json
from pathlib import Path
from unittest import mock

import pytest
import soundfile
import torch

import lfmmi
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint

transformers = pytest.importorskip("transformers")
from safetensors.torch import save_file  # noqa: E402

from tests.models.tiny_pretrained import _WAV2VEC2  # noqa: E402

pytestmark = pytest.mark.xdist_group("pretrained")

AUDIO = Path(__file__).parents[1] / "fixtures" / "checkpoints" / "tones.flac"
FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>", "|", "A", "B", "C"]


def new_model(tokens, blank, **config):
    """Like a trained model, it gives every token at times, but no special one except the blank."""
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(**_WAV2VEC2, vocab_size=len(tokens), **config)
    )
    model.lm_head.bias.data -= logits(model.eval()).mean(0)
    for column, token in enumerate(tokens):
        if token.startswith("<") and column != blank:
            model.lm_head.bias.data[column] = -20
    return model


def save(folder, model, vocabulary, **tokenizer):
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return f"hf:{folder}"


def numbered(tokens):
    return {token: column for column, token in enumerate(tokens)}


@torch.no_grad()
def logits(model):
    extract = transformers.Wav2Vec2FeatureExtractor()
    inputs = extract(soundfile.read(AUDIO)[0], sampling_rate=16000, return_tensors="pt")
    return model(**inputs).logits[0]


def best_path_text(model, tokens, blank):
    path = logits(model).argmax(1).unique_consecutive().tolist()
    text = "".join(tokens[column] for column in path if column != blank)
    assert len(text) > 2
    return " ".join(text.replace("|", " ").split())


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("blank", "configured"),
    [(0, 0), (0, 1), (1, 1), (1, 0), (1, 5)],
    ids=["fairseq", "fairseq-unsaid", "transformers", "stale-config", "config-names-a-letter"],
)
def test_the_blank_is_the_one_that_the_model_was_trained_with(tmp_path, blank, configured):
    model = new_model(FAIRSEQ, blank, pad_token_id=configured)
    assert blank in logits(model).argmax(1)
    source = save(tmp_path, model, numbered(FAIRSEQ))
    assert lfmmi.load(source).transcribe(AUDIO).text == best_path_text(model, FAIRSEQ, blank)


def test_a_vocabulary_may_have_no_word_delimiter(tmp_path):
    tokens = ["<pad>", "<unk>", *"一二三四"]
    model = new_model(tokens, 0)
    source, text = save(tmp_path, model, numbered(tokens)), best_path_text(model, tokens, 0)
    save_checkpoint(load_checkpoint(source), tmp_path / "final.ckpt")
    for recognizer in map(lfmmi.load, (source, tmp_path / "final.ckpt")):
        result = recognizer.transcribe(AUDIO)
        assert (result.text, [word.label for word in result.words]) == (text, list(text))
    assert [word.label for word in recognizer.align(AUDIO, "一二").words] == ["一", "二"]
    (tmp_path / "lm.txt").write_text("一二 三\n四\n")
    found = lfmmi.load(source, lm=tmp_path / "lm.txt", spelling_cost=None).transcribe(AUDIO)
    assert set() < set(found.text.split()) <= {"一二", "三", "四"}
    assert lfmmi.load(source, lm=tmp_path / "lm.txt").transcribe(AUDIO).text


def test_each_language_of_mms_has_its_own_adapter_and_letters(tmp_path):
    languages = {"eng": ["<pad>", "<unk>", "|", *"abc"], "ell": ["<pad>", *"αβγδε", "|", "<unk>"]}
    options = {"adapter_attn_dim": 4, "do_stable_layer_norm": True}
    models = {name: new_model(tokens, 0, **options) for name, tokens in languages.items()}
    adapters = models["ell"]._get_adapters()
    shared = {k: w for k, w in models["eng"].state_dict().items() if k not in adapters}
    models["ell"].load_state_dict(shared, strict=False)
    save_file({k: w.detach() for k, w in adapters.items()}, tmp_path / "adapter.ell.safetensors")
    texts = {name: best_path_text(models[name], languages[name], 0) for name in languages}
    vocabulary = {name: numbered(tokens) for name, tokens in languages.items()}
    vocabulary["fra"] = vocabulary["eng"]

    def heard(suffix, **tokenizer):
        source = save(tmp_path, models["eng"], vocabulary, **tokenizer)
        return lfmmi.load(source + suffix).transcribe(AUDIO).text

    assert heard("", target_lang="eng") == texts["eng"]
    assert heard("", target_lang="ell") == heard(":ell", target_lang="eng") == texts["ell"]
    for suffix, message in {"": "hf:NAME:LANGUAGE", ":el": "mean ell", ":fra": "adapter"}.items():
        with pytest.raises(lfmmi.InputError, match=message):
            heard(suffix)


def test_no_kernel_is_fetched_from_the_hub(tmp_path):
    source = save(tmp_path, new_model(FAIRSEQ, 0), numbered(FAIRSEQ))
    with mock.patch.object(transformers.PreTrainedModel, "set_use_kernels") as set_use_kernels:
        load_checkpoint(source)
    assert [call.args[0] for call in set_use_kernels.call_args_list] == [False]
