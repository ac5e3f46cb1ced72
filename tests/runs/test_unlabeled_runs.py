"""Runs with `data.unlabeled`, on synthetic digits."""

import shutil
import signal
from unittest import mock

import pytest
import pytorch_lightning as pl
import torch

import lfmmi
from lfmmi.data import SpeechDataModule
from lfmmi.data.sources.corpora.digits import audio_folder
from lfmmi.data.sources.load import load_corpus
from lfmmi.models.checkpoint import load_checkpoint, read_checkpoint
from lfmmi.training import SpeechModule, labelling
from tests import commands
from tests.cluster.jobs import assert_same_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("unlabeled")]

BRIEF = ["loader.batch_size=4", "loader.train_subset=4", "augment.speeds=[1.0]", "logger=csv"]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Folders of recordings. The transcripts in `unlabeled` all have a word of their own."""
    root = tmp_path_factory.mktemp("sets")
    options = {"kind": "digits", "train_utterances": 18, "val_fraction": 0}
    train = load_corpus(options, cache_dir=root, splits=["train"]).train
    for row, key in enumerate(train.ids):
        folder = root / ("train" if row < 12 else "unlabeled")
        folder.mkdir(exist_ok=True)
        shutil.copy(audio_folder(train) / f"{key}.wav", folder)
        (folder / f"{key}.txt").write_text(train.texts[row] if row < 12 else "QUJCK")
    return root


@pytest.fixture(scope="module", params=["chain", "ctc"])
def source(request, sets):
    run = sets / request.param
    model = [f"model={request.param}", *commands.SMALL_ENCODER, "decode.method=graph"]
    commands.lfmmi("train", *transcribed(sets), *model, "trainer.max_epochs=12", f"run_dir={run}")
    return run / "final.ckpt"


def transcribed(sets):
    data = ["data=folder", f"data.train={sets}/train", "data.val_fraction=0"]
    return [*data, *BRIEF, f"cache_dir={sets}/cache", "trainer.check_val_every_n_epoch=100"]


def with_unlabeled(sets, source, run):
    more = [f"data.unlabeled={sets}/unlabeled", f"finetune_from={source}", f"run_dir={run}"]
    return ["train", *transcribed(sets), *more, "loader.relabel_every=1", "trainer.max_epochs=3"]


def written_labels(run):
    lines = (run / "model-labelled.txt").read_text().splitlines()
    return dict(line.partition(" ")[::2] for line in lines)


def test_the_first_labels_are_the_source_s_transcriptions(sets, source, tmp_path):
    once = ["loader.relabel_every=null", "trainer.max_epochs=1", "finetune_lm_weight=0"]
    commands.lfmmi(*with_unlabeled(sets, source, tmp_path), *once)
    recognizer, recordings = lfmmi.load(source), (sets / "unlabeled").glob("*.wav")
    expected = {path.stem: recognizer.transcribe(path).text for path in recordings}
    assert any(expected.values()) and written_labels(tmp_path) == expected


def test_it_labels_again_and_keeps_the_unlabeled_text_out(sets, source, tmp_path):
    command = [*with_unlabeled(sets, source, tmp_path / "run"), f"cache_dir={tmp_path}/cache"]
    with mock.patch.object(labelling, "_decode", wraps=labelling._decode) as decode:
        commands.lfmmi(*command)
        assert decode.call_count == 3
        commands.lfmmi(*command, f"run_dir={tmp_path}/again")
        assert decode.call_count == 3  # The cache has them.
    plain = ["data.unlabeled=null", "trainer.max_epochs=0", f"run_dir={tmp_path}/plain"]
    commands.lfmmi(*command, *plain)
    ours, theirs = (read_checkpoint(tmp_path / f"{run}/final.ckpt") for run in ("run", "plain"))
    ours, theirs = ours["lfmmi"], theirs["lfmmi"]
    for part in ("lang", "denominator", "word_lm"):
        assert labelling._digest(ours[part]) == labelling._digest(theirs[part])
    assert ours["provenance"]["train_hours"] == theirs["provenance"]["train_hours"]
    assert 0 < ours["provenance"]["unlabeled_hours"] < ours["provenance"]["train_hours"]


def test_labelling_leaves_the_weights_that_train_as_they_were(sets, source, tmp_path):
    fixed = mock.patch.object(
        labelling, "_decode", lambda *args: {key: "ONE" for b in args[-1] for key in b.ids}
    )
    with fixed:
        for every in ("1", "null"):
            more = [f"loader.relabel_every={every}", f"cache_dir={tmp_path}/cache"]
            commands.lfmmi(*with_unlabeled(sets, source, tmp_path / every), *more)
    models = [load_checkpoint(tmp_path / f"{every}/final.ckpt").model for every in ("1", "null")]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_a_signal_stops_the_labelling_and_the_run_resumes_exactly(sets, source, tmp_path):
    def train(name):
        commands.lfmmi(*with_unlabeled(sets, source, tmp_path / name), f"cache_dir={tmp_path}/c")

    def decode(*arguments):
        if (updates := arguments[2].global_step) > 0:
            stopped_at.append(updates)
            signal.raise_signal(signal.SIGTERM)
        return plain(*arguments)

    plain, stopped_at = labelling._decode, []
    with mock.patch.object(labelling, "_decode", decode), pytest.raises(SystemExit):
        train("stopped")
    assert [
        read_checkpoint(tmp_path / "stopped/checkpoints/last.ckpt")["global_step"]
    ] == stopped_at
    train("stopped")
    shutil.rmtree(tmp_path / "c/model-labelled")
    train("whole")
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
    assert written_labels(tmp_path / "stopped") == written_labels(tmp_path / "whole")


def test_a_trainer_of_one_s_own_trains_on_the_labels(sets, source, tmp_path):
    class Seen(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.update(zip(batch.ids, batch.texts, strict=True))

    seen, options = {}, {"loader": {"batch_size": 4}, "augment": {"speeds": [1.0]}}
    data = SpeechDataModule.from_data(
        sets / "train", unlabeled=sets / "unlabeled", cache_dir=sets / "cache", **options
    )
    module = SpeechModule.for_data(data, finetune_from=source)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(max_epochs=1, accelerator="cpu", callbacks=[Seen()], **quiet)
    trainer.fit(module, datamodule=data)
    pairs = zip(data.unlabeled_pieces.ids, data.labels, strict=True)
    labels = {f"model-labelled/{key}": text for key, text in pairs if text}
    assert labels and labels.items() < seen.items()


def test_it_needs_a_trained_model(sets, tmp_path, capsys):
    command = with_unlabeled(sets, "null", tmp_path)
    assert "Add finetune_from=" in commands.refusal(capsys, *command)
