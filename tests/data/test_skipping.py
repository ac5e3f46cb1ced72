"""What is left out: a test set keeps the words, and training stops if it is too much."""

from dataclasses import replace

import numpy as np
import pytest
import pytorch_lightning as pl
import soundfile

from lfmmi.cli.check import main as check
from lfmmi.data import SpeechDataModule
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.errors import InputError
from lfmmi.files.matrix import matrix_writer
from lfmmi.graphs.graph import Graph
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.training import SpeechModule
from tests.data.makers import RATE, corpus_of, cut, manifest, module_of

TEXTS = {"fine": "One.", "empty": "Two, Three!", "absent": "Four"}


def write_test_set(kind, folder):
    """One good utterance, one whose audio is empty, and if the format can say so, one with none."""
    cuts = [cut(folder, key, text) for key, text in TEXTS.items()]
    soundfile.write(folder / "empty.wav", np.zeros(0), RATE)
    (folder / "absent.wav").unlink()
    if kind == "folder":
        for key, text in TEXTS.items():
            (folder / f"{key}.txt").write_text(text)
        return folder
    if kind in ("wav.scp", "segments", "feats.scp"):
        (folder / "text").write_text("".join(f"{key} {text}\n" for key, text in TEXTS.items()))
        if kind == "feats.scp":
            with matrix_writer(folder / "feats.ark", folder / "feats.scp") as write:
                write("fine", np.ones((50, 4)))
                write("empty", np.zeros((0, 0)))
        else:
            (folder / "wav.scp").write_text("fine fine.wav\nempty empty.wav\n")
        if kind == "segments":
            (folder / "segments").write_text("fine fine 0 0.5\nempty fine 0.5 0.5\n")
        return folder
    if kind == "supervisions":
        cuts[1]["supervisions"][0]["duration"] = 0
        manifest(folder / "recordings.jsonl", [entry["recording"] for entry in cuts[:2]])
        return manifest(folder / "supervisions.jsonl", [entry["supervisions"][0] for entry in cuts])
    if kind == "nemo":
        entries = [
            {"audio_filepath": f"{key}.wav", "text": TEXTS[key]} for key in ("fine", "empty")
        ]
        return manifest(folder / "test.json", entries)
    rows = "".join(f"ann\t{key}.wav\t{TEXTS[key]}\n" for key in ("fine", "empty"))
    (folder / "test.tsv").write_text(f"client_id\tpath\tsentence\n{rows}")
    return folder / "test.tsv"


@pytest.mark.parametrize(
    "kind", ["folder", "wav.scp", "segments", "feats.scp", "supervisions", "nemo", "common voice"]
)
def test_a_test_utterance_without_speech_keeps_its_reference(tmp_path, kind):
    place = write_test_set(kind, tmp_path)
    data = SpeechDataModule.from_data(
        test=place, cache_dir=tmp_path / ".cache", normalize_text=True
    )
    expected = {"empty": "two three", "absent": "four"}
    if kind in ("nemo", "common voice"):
        del expected["absent"]
    assert {skip.id: skip.reference for skip in data.skipped("test")} == expected
    assert all(skip.speaker for skip in data.skipped("test"))
    assert [batch.texts for batch in data.split_dataloader("test")] == [["one"]]


def test_check_says_which_words_would_be_deletions(tmp_path, capsys):
    assert check(["data=kaldi", f"data.test={write_test_set('wav.scp', tmp_path)}"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "deletions" in line]
    assert [line.split(": ")[2] for line in lines] == ["absent", "empty"]


def test_a_trainers_own_wer_counts_them_as_deletions(tmp_path):
    place = write_test_set("wav.scp", tmp_path)
    data = SpeechDataModule.from_data(
        *[place] * 3, cache_dir=tmp_path / "cache", normalize_text=True, loader={"max_skipped": 1}
    )
    encoder = {"kind": "tdnnf", "dim": 16, "bottleneck": 4, "strides": [1], "channels": 2}
    module = SpeechModule.for_data(data, model={"kind": "ctc", "encoder": encoder})
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (words,) = trainer.predict(module, datamodule=data)[0].values()
    errors = max(len(words.split()), 1) - ("one" in words.split()) + 3
    (tested,) = trainer.test(module, datamodule=data, verbose=False)
    validated = trainer.validate(module, datamodule=data, verbose=False)[-1]
    assert tested["test/wer"] == validated["val/wer"] == pytest.approx(100 * errors / 4)


def test_a_supervision_that_windows_cut_through_is_missed_once(tmp_path):
    whole = cut(tmp_path, "talk", "one two", 1)
    said = whole["supervisions"][0] | {"duration": 3}
    windows = [
        whole | {"id": f"w{number}", "supervisions": [said | {"start": -number}]}
        for number in range(3)
    ]
    fine = cut(tmp_path, "fine", "three")
    skipped = corpus_of(tmp_path, [fine], [fine, *windows]).tests["test"].skipped
    assert [skip.reference for skip in skipped] == ["one two"]


@pytest.mark.parametrize(
    ("texts", "seconds", "remedy"),
    [
        (["a", "a", "x", "y", "z"], [0.3] * 5, r"3 of 5 training .*OOV.*lang\.g2p=true"),
        (["a", "a", *["a b " * 9] * 3], [0.3] * 5, "3 of 5 training .*less subsampling"),
        (["a"] * 5, [0.3] * 4 + [3], r"1 of 5 .*with 71% of the audio.*lfmmi align"),
        (["a", "a", None, None, None], [0.3] * 5, "3 of 5 training .*no transcript: 3"),
    ],
)
def test_training_and_check_stop_if_most_is_skipped(tmp_path, capsys, texts, seconds, remedy):
    (tmp_path / "lexicon").write_text("a A\nb B\n")
    cuts = [
        cut(tmp_path, f"u{n}", *pair) for n, pair in enumerate(zip(texts, seconds, strict=True))
    ]
    corpus = corpus_of(tmp_path, cuts)
    lang = Lang.build(["a b"], LangConfig(lexicon=str(tmp_path / "lexicon")))
    loader = LoaderConfig(max_frames=200)

    def module(loader):
        return module_of(corpus, tmp_path, lang, supervision="numerators", loader=loader)

    with pytest.raises(InputError, match=rf"{remedy}.*loader\.max_skipped=1") as refusal:
        module(loader).prepare()
    allowed = module(replace(loader, max_skipped=1))
    trained = [key for batch in allowed.train_dataloader() for key in batch.ids]
    assert len(trained) + len(allowed.skipped("train")) == 5

    settings = ["data=lhotse", f"data.train={tmp_path}/train.jsonl", "data.val_fraction=0"]
    settings += [f"lang.lexicon={tmp_path}/lexicon", "loader.max_frames=200"]
    assert check(settings) == 1 and f"error: {refusal.value}" in capsys.readouterr().out


def test_half_may_be_skipped(tmp_path):
    corpus = corpus_of(tmp_path, [cut(tmp_path, "x", "a"), cut(tmp_path, "y", None)])
    assert [batch.ids for batch in module_of(corpus, tmp_path).train_dataloader()] == [["x"]]


def test_what_only_the_loss_would_drop_is_sampled(tmp_path):
    ids, good = list("abc"), np.ones((6, 2), np.float32)
    three_frames = Graph(
        [0, 1, 2], [1, 2, 3], [0] * 3, [0] * 3, [0, *[-np.inf] * 3], [*[-np.inf] * 3, 0]
    )
    split = Split(
        "train",
        ids,
        ids,
        ids,
        features=[good] * 3,
        num_frames=np.full(3, 6),
        numerators=[three_frames] * 3,
    )

    def prepare(split, subsampling):
        inputs = ModelInputs(subsampling=subsampling)
        SpeechDataModule(Corpus(split), inputs, cache_dir=tmp_path).prepare()

    prepare(split, 2)
    with pytest.raises(InputError, match=r"3 of 3 sampled .*too short for its transcript"):
        prepare(split, 3)
    with pytest.raises(InputError, match=r"2 of 3 sampled .*NaN"):
        prepare(replace(split, features=[good, good * np.nan, good * np.inf]), 2)
