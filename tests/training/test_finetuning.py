"""`finetune_from`, from a tiny model of each kind."""

import csv
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import lfmmi
from lfmmi.cli.hydra.config import compose
from lfmmi.data import SpeechDataModule
from lfmmi.data.sources.corpora.digits import audio_folder
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint
from lfmmi.runs.ensemble import joined
from lfmmi.training import SpeechModule
from tests import commands
from tests.commands import BRIEF, metrics, refusal

pytestmark = pytest.mark.xdist_group("finetuning")

RELEASED = Path(__file__).parents[1] / "fixtures/checkpoint-v1.ckpt"
ENCODER = {"dim": 16, "bottleneck": 8, "strides": [1], "channels": 2, "dropout": 0.3}


@pytest.fixture(scope="module")
def digits(tiny):
    settings = compose("train", tiny)
    split = load_corpus(settings["data"], cache_dir=settings["cache_dir"]).train
    return [(audio_folder(split) / f"{split.ids[row]}.wav", split.texts[row]) for row in range(8)]


def folder(path, pairs):
    path.mkdir()
    for column, name in enumerate(["wav.scp", "text"]):
        (path / name).write_text("".join(f"u{i} {row[column]}\n" for i, row in enumerate(pairs)))
    return path


@pytest.mark.parametrize(
    ("kind", "lang"),
    [
        ("chain", {"units": "bpe", "vocab_size": 20, "context": "biphone", "biphone_min_count": 2}),
        ("ctc", {}),
        ("transducer", {"units": "words"}),
    ],
)
def test_new_units_leave_the_old_scores_as_they_were(digits, tmp_path, kind, lang):
    def data(name, pairs, **options):
        train = folder(tmp_path / name, pairs)
        return SpeechDataModule.from_data(train, cache_dir=tmp_path, val_fraction=0, **options)

    old = data("old", digits, features={"kind": "mfcc", "dims": 13})
    source = SpeechModule.for_data(old, model={"kind": kind, "encoder": ENCODER}, lang=lang).system
    for weight in source.model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    source.decode |= {"beam": 7.0, "max_active": 50}
    save_checkpoint(source, tmp_path / "old.ckpt")
    new = data("new", [*digits[1:], (digits[0][0], "Zéro ja")])
    options = {"model": {"encoder": {"dropout": 0.1}}, "finetune_from": tmp_path / "old.ckpt"}
    system = SpeechModule.for_data(new, decode={"beam": 15.0}, **options).system
    save_checkpoint(system, tmp_path / "new.ckpt")

    assert system.features == source.features and system.num_classes > source.num_classes
    assert system.spec == source.spec | {"encoder": source.spec["encoder"] | {"dropout": 0.1}}
    assert (system.decode["beam"], system.decode["max_active"]) == (15, 50)
    before, after = (lfmmi.load(tmp_path / name) for name in ("old.ckpt", "new.ckpt"))
    if kind != "chain":  # Its denominator has had to count the new text.
        assert after.score(*digits[1]) == pytest.approx(before.score(*digits[1]), rel=0.02)
    one, other = (each.align(*digits[1]).phones for each in (before, after))
    assert [(p.label, p.start) for p in one] == [(p.label, p.start) for p in other]
    assert after.score(digits[0][0], "JA ZÉRO") > -1e4
    if kind != "transducer":
        assert {*system.word_lm.words} == {*source.word_lm.words, "ZÉRO", "JA"}


def test_with_no_step_it_is_its_source(tiny, tmp_path):
    start = [f"finetune_from={RELEASED}", "finetune_lm_weight=0", "trainer.max_epochs=0"]
    commands.lfmmi("train", *tiny, *BRIEF, *start, f"run_dir={tmp_path}/run")
    commands.lfmmi("evaluate", *tiny, f"checkpoint={RELEASED}", f"out_dir={tmp_path}/eval")
    for key in ("wer", "log_prob", "word_ppl"):
        assert metrics(tmp_path / "run")[key] == pytest.approx(metrics(tmp_path / "eval")[key])


@pytest.mark.slow
def test_the_source_s_wer_is_printed_beside_the_new_one(digits, tmp_path, capsys):
    def last_row():
        heading, _, row, note = capsys.readouterr().out.splitlines()[-4:]
        name, words, *wers = row.split()
        assert int(words) == sum(len(text.split()) for _, text in digits)
        assert "source's WER" in heading and "too few to tell" in note
        return [name, *wers]

    # The wrong transcripts, and a high rate, make the two models differ.
    train = folder(tmp_path / "train", [(audio, "ONE") for audio, _ in digits])
    test = folder(tmp_path / "test", digits)
    command = ["train", f"finetune_from={RELEASED}", "data=kaldi", f"data.train={train}", *BRIEF]
    command += ["optim.lr=0.1", "data.val_fraction=0", f"cache_dir={tmp_path}/cache"]
    source = [f"checkpoint={RELEASED}", "data=kaldi", f"data.test={test}"]
    commands.lfmmi("evaluate", *source, f"out_dir={tmp_path}/source")
    commands.lfmmi(*command, f"data.test={test}", f"run_dir={tmp_path}/run")
    before, after = (metrics(tmp_path / name)["wer"] for name in ("source", "run"))
    assert before != after and last_row() == ["test", f"{before:.2f}", f"{after:.2f}"]
    (table,) = (tmp_path / "run/logs").rglob("metrics.csv")
    logged = [row["test/wer"] for row in csv.DictReader(table.read_text().splitlines())]
    assert [float(wer) for wer in logged if wer] == [pytest.approx(after)]
    commands.lfmmi(*command, f"data.test={test}", f"run_dir={tmp_path}/run")
    assert last_row() == ["test", f"{before:.2f}", f"{after:.2f}"]
    commands.lfmmi(*command, f"data.val={test}", f"run_dir={tmp_path}/no-test")
    assert last_row() == ["val", f"{before:.2f}", f"{after:.2f}"]
    hint = f"lfmmi evaluate checkpoint={tmp_path}/no-test/final.ckpt data=auto data.test=PATH"
    assert hint in (tmp_path / "no-test/logs/train.log").read_text()
    assert "No data.test" not in (tmp_path / "run/logs/train.log").read_text()


def test_the_word_lm_follows_the_weights_and_a_run_holds_to_them(digits, tmp_path, capsys):
    sets = [
        folder(tmp_path / word, [(audio, word) for audio, _ in pairs])
        for word, pairs in (("ONE", digits[:4]), ("TWO", digits[4:]))
    ]
    command = ["train", "data=auto", f"data.train=[{sets[0]},{sets[1]}]", "data.val_fraction=0"]
    command += [*BRIEF, *commands.SMALL_ENCODER, f"run_dir={tmp_path}/run"]
    commands.lfmmi(*command, "data.weights=[2,0.5]")
    lm = load_checkpoint(tmp_path / "run/final.ckpt").word_lm
    one, two = (estimate_lm([word] * 4) for word in ("ONE", "TWO"))
    for word, own, share in (("ONE", one, 0.8), ("TWO", two, 0.2)):
        found, alone = (
            model.ngram_log_probs(np.array([[model.word_id("<s>"), model.word_id(word)]]))
            for model in (lm, own)
        )
        assert np.exp(found) == pytest.approx(share * np.exp(alone), rel=1e-4)
    assert "data.weights: [2, 0.5] -> [1, 1]" in refusal(capsys, *command, "data.weights=[1,1]")


def test_a_recipe_s_choices_stand_even_at_their_defaults(tiny, tmp_path):
    source = load_checkpoint(RELEASED)
    source.decode |= {"beam": 7.0, "max_active": 50}
    save_checkpoint(source, tmp_path / "old.ckpt")
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/tune.yaml").write_text("# @package _global_\ndecode: {beam: 15.0}")
    start = [f"finetune_from={tmp_path}/old.ckpt", "trainer.max_epochs=0", "model=chain"]
    recipe = ["--config-dir", tmp_path, "experiment=tune"]
    commands.lfmmi("train", *recipe, *tiny, *BRIEF, *start, f"run_dir={tmp_path}/run")
    tuned = load_checkpoint(tmp_path / "run/final.ckpt")
    assert (tuned.decode["beam"], tuned.decode["max_active"]) == (15, 50)
    assert tuned.spec == source.spec


def test_check_takes_the_units_of_the_source(digits, tmp_path, capsys):
    train = folder(tmp_path / "data", [*digits, (digits[0][0], "JA")])
    data = ["data=kaldi", f"data.train={train}", "data.val_fraction=0"]
    commands.lfmmi("check", *data, f"finetune_from={RELEASED}")
    assert "JA (1)" in capsys.readouterr().out


def test_a_run_resumes_without_its_source(digits, tmp_path):
    source = shutil.copy(RELEASED, tmp_path / "source.ckpt")
    train = folder(tmp_path / "data", [*digits, (digits[0][0], "JA")])
    (tmp_path / "lexicon").write_text("JA Y AA\n")
    command = ["train", "data=kaldi", f"data.train={train}", "data.val_fraction=0", *BRIEF]
    command += [f"finetune_from={source}", f"lang.lexicon={tmp_path}/lexicon"]
    commands.lfmmi(*command, f"run_dir={tmp_path}/whole")
    step = SpeechModule.training_step

    def failing(module, *arguments):
        assert module.current_epoch == 0, "power cut"
        return step(module, *arguments)

    power_cut = mock.patch.object(SpeechModule, "training_step", failing)
    with power_cut, pytest.raises(AssertionError, match="power cut"):
        commands.lfmmi(*command, f"run_dir={tmp_path}/cut")
    Path(source).unlink()
    commands.lfmmi(*command, f"run_dir={tmp_path}/cut")
    whole, cut = (load_checkpoint(tmp_path / name / "final.ckpt") for name in ("whole", "cut"))
    torch.testing.assert_close(cut.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert cut.word_lm.sentence_log_prob(["JA"]) == whole.word_lm.sentence_log_prob(["JA"]) > -20


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model=ctc", "model.kind: 'chain' -> 'ctc'"),
        ("model.encoder.dim=256", "do not fit this run's model (model.encoder.dim: "),
        ("features.dims=7", "keeps its features (features.dims: "),
        (f"init_from={RELEASED}", "Drop init_from"),
        ("finetune_lm_weight=2", "from 0 to 1"),
        ("lang.lexicn=x", "Did you mean lang.lexicon?"),
        ("model.encoder.dropuot=0.1", "Did you mean model.encoder.dropout?"),
    ],
)
def test_settings_against_the_source_are_refused(tiny, tmp_path, capsys, setting, message):
    start = [f"finetune_from={RELEASED}", f"run_dir={tmp_path}"]
    assert message in refusal(capsys, "train", *tiny, *start, setting)


def test_an_ensemble_s_members_keep_their_kind(digits, tmp_path):
    source = load_checkpoint(RELEASED)
    save_checkpoint(joined(source, [source.model] * 2), tmp_path / "two.ckpt")
    data = SpeechDataModule.from_data(folder(tmp_path / "data", digits), cache_dir=tmp_path)
    model = {"encoder": {"kind": "conformer"}}
    with pytest.raises(InputError, match=r"members\.0\.kind: 'tdnnf' -> 'conformer'"):
        SpeechModule.for_data(data, finetune_from=tmp_path / "two.ckpt", model=model)


def test_a_new_lexicon_is_normalised_as_the_text_is(digits, tmp_path, capsys):
    def lang(name, text, lexicon, **settings):
        (tmp_path / f"{name}.dict").write_text(lexicon)
        train = folder(tmp_path / name, [(audio, text) for audio, _ in digits[:2]])
        options = {"cache_dir": tmp_path, "val_fraction": 0, "normalize_text": True}
        data = SpeechDataModule.from_data(train, **options)
        settings |= {"model": {"encoder": ENCODER}, "lang": {"lexicon": tmp_path / f"{name}.dict"}}
        save_checkpoint(SpeechModule.for_data(data, **settings).system, tmp_path / f"{name}.ckpt")
        assert not data.skipped("train")
        return load_checkpoint(tmp_path / f"{name}.ckpt").lang

    old = lang("old", "One.", "one W AH N\nwon W AH N\n")
    lexicon = "Mr. M R\nhip-hop N M\n'em AH M\n'one N\nwon-one W N\n"
    new = lang("new", "Mr. One, hip-hop 'em!", lexicon, finetune_from=tmp_path / "old.ckpt")
    assert new.units.compounds.join("won one hip hop") == "won one hip-hop"
    assert not new.unknown_words("mr one hip-hop em")
    assert new.units.spellings("one") == old.units.spellings("one")

    data = ["data=kaldi", f"data.train={tmp_path}/new", "data.val_fraction=0"]
    commands.lfmmi("check", *data, f"finetune_from={tmp_path}/new.ckpt")
    assert "would be skipped: 0." in capsys.readouterr().out


def test_dropping_the_source_s_graph_is_announced(digits, tmp_path, caplog):
    source = load_checkpoint(RELEASED)
    source.decode["graph"] = "big.graph"
    save_checkpoint(source, tmp_path / "old.ckpt")
    data = SpeechDataModule.from_data(folder(tmp_path / "data", digits), cache_dir=tmp_path)
    system = SpeechModule.for_data(data, finetune_from=tmp_path / "old.ckpt").system
    assert system.decode["graph"] is None and "decoded with big.graph" in caplog.text
