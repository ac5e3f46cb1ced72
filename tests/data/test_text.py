import gzip
import pickle

import pytest

from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Split
from lfmmi.data.sources.load import hold_out, load_corpus
from lfmmi.errors import InputError
from lfmmi.text.normalize import normalize_text
from tests.data.makers import module_of


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Please enter your PIN, then press '#'.", "please enter your pin then press #"),
        ("[beep] Hello... <noise>world{breath}!", "hello world"),
        ("(10 seconds of silence)", ""),
        ("Press one (or two) now", "press one or two now"),
        ("Don\u2019t 'quote' twenty-one", "don't quote twenty one"),
        ("¿Que\u0301 HORA es?", "qué hora es"),
        ("«Нажмите» — Ёлка", "нажмите ёлка"),
        ("你好\uff0c世界。", "你好 世界"),
        ("हिन्दी बोलिए।", "हिन्दी बोलिए"),
        ("\u0130ki Straße co\u00adop", "iki straße coop"),
    ],
)
def test_normalisation(text, expected):
    assert normalize_text(text) == expected == normalize_text(expected)


def test_text_is_batched_by_tokens(tmp_path):
    lines = ["ab " * (1 + number % 9) for number in range(100)]
    (tmp_path / "train.txt.gz").write_bytes(gzip.compress("\r\n\r\n".join(lines).encode()))
    options = {"kind": "text", "train": tmp_path / "train.txt.gz"}
    corpus = load_corpus(options, cache_dir=tmp_path)
    module = module_of(corpus, tmp_path, loader=LoaderConfig(max_frames=100, workers=1))
    texts = []
    for batch in [*module.train_dataloader(), *module.split_dataloader("val")]:
        assert batch.features.shape == (len(batch), 0, 0)
        assert len(batch) * (batch.targets.shape[1] + 1) <= 100
        for tokens, length in zip(batch.targets.tolist(), batch.target_lengths, strict=True):
            texts.append(module.inputs.lang.decode(tokens[:length]))
    assert len(corpus.val) == 5 and sorted(texts) == sorted(line.strip() for line in lines)
    # Workers that are spawned, not forked, get the corpus as a pickle.
    assert list(pickle.loads(pickle.dumps(corpus)).val.ids) == list(corpus.val.ids)
    assert corpus.train.origin(1).endswith("train.txt.gz:3")


def speakers_split(sizes):
    speakers = [f"s{speaker}" for speaker, size in enumerate(sizes) for _ in range(size)]
    ids = [f"u{row}" for row in range(len(speakers))]
    return Split("train", ids, ids, speakers)


@pytest.mark.parametrize(
    ("sizes", "whole"),
    [([10] * 40, True), ([20] * 20, True), ([21] * 19, False), ([400, *[1] * 19], True)],
)
def test_speakers_are_held_out_whole_only_when_there_are_twenty(sizes, whole):
    split = speakers_split(sizes)
    train, val = hold_out(split, 0.05)
    assert sorted([*train.ids, *val.ids]) == sorted(split.ids)
    assert 0.04 <= len(val) / len(split) <= 0.06
    assert set(train.speakers).isdisjoint(val.speakers) == whole
    backwards = split.take(range(len(split))[::-1])
    assert set(hold_out(backwards, 0.05)[1].ids) == set(val.ids)


def test_tiny_sets_keep_something_to_train_on():
    assert [len(part) for part in hold_out(speakers_split([2]), 0.05)] == [1, 1]
    assert hold_out(speakers_split([1]), 0.05)[1] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "txt"}, "data.kind"),
        ({"trian": "x"}, "Did you mean data.train"),
        ({}, "Set data.train"),
        ({"train": "gone.txt"}, "gone.txt: cannot be read"),
        ({"train": "empty.txt"}, "no utterances"),
        ({"train": "empty.txt", "test": {"val": "x"}}, "cannot name a test set"),
        ({"val_fraction": 5}, "data.val_fraction"),
    ],
)
def test_bad_options_are_named(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    with pytest.raises(InputError, match=message):
        load_corpus({"kind": "text"} | options, cache_dir=tmp_path)
