"""Brief runs of each kind of model, and of what can go wrong in one."""

import functools
import math
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
from playwright.sync_api import sync_playwright

import lfmmi
from lfmmi.audio.resampling import resample
from lfmmi.cli.hydra.config import compose, conf_dir
from lfmmi.data.sources.corpora.digits import audio_folder
from lfmmi.data.sources.load import load_corpus
from lfmmi.models import Encoder, register_encoder
from lfmmi.models.chain import ChainModel
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.training.module import SpeechModule
from tests import commands
from tests.commands import BRIEF, SMALL_ENCODER, metrics, refusal
from tests.data.miniatures import write_librispeech

pytestmark = pytest.mark.xdist_group("runs")


def train(tiny, run_dir, *more):
    commands.lfmmi("train", *tiny, *SMALL_ENCODER, *BRIEF, f"run_dir={run_dir}", *more)
    return run_dir


def weights(run_dir):
    return load_checkpoint(run_dir / "final.ckpt").model.state_dict()


def corpus_of(tiny):
    settings = compose("train", tiny)
    return load_corpus(settings["data"], cache_dir=settings["cache_dir"])


@pytest.fixture(scope="module")
def chain(tiny, tmp_path_factory):
    return train(tiny, tmp_path_factory.mktemp("chain"))


@pytest.fixture(scope="module")
def ctc(tiny, tmp_path_factory):
    return train(tiny, tmp_path_factory.mktemp("ctc"), "model=ctc")


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=ctc", "lang.units=bpe", "lang.vocab_size=30"],
        ["model=ctc", "lang.units=phones"],
        ["model=transducer", "model.prune_range=3", "lang.units=unigram", "lang.vocab_size=24"],
        ["lang.units=bpe", "lang.vocab_size=30", "trainer.precision=bf16-mixed"],
        ["lang.topology=ctc", "model.outputs={main:1,extra:0.5}"],
        ["lang.context=biphone", "lang.biphone_min_count=3", "data.val_fraction=0"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_evaluation_and_the_recognizer_reproduce_the_run(tiny, tmp_path, overrides):
    run = train(tiny, tmp_path / "run", *overrides)
    commands.lfmmi("evaluate", *tiny, f"checkpoint={run}/final.ckpt", f"out_dir={tmp_path}/eval")
    figures = metrics(run)
    assert metrics(tmp_path / "eval") == figures
    recognizer, test = lfmmi.load(run / "final.ckpt"), corpus_of(tiny).tests["test"]
    pairs = [(audio_folder(test) / f"{test.ids[row]}.wav", test.texts[row]) for row in range(4)]
    total = sum(recognizer.score(*pair) for pair in pairs)
    word_ppl = math.exp(-total / (figures["words"] + figures["utterances"]))
    assert figures["word_ppl"] == pytest.approx(word_ppl, rel=0.02)
    assert [word.label for word in recognizer.align(*pairs[0]).words] == pairs[0][1].split()


def test_simplified_ctc_has_no_perplexity(tiny, tmp_path, capsys):
    run = train(tiny, tmp_path, "model=ctc", "model.ctc_topology=simplified")
    assert metrics(run)["word_ppl"] is None and metrics(run)["log_prob"] is not None
    assert "unnormalised" in capsys.readouterr().out


@pytest.mark.slow
def test_a_token_lm_steers_the_beam_search(tiny, ctc, tmp_path, capsys):
    word = corpus_of(tiny).train.texts[0].split()[0]
    (tmp_path / "text.txt").write_text(f"{word}\n" * 200)
    lm = ["model=lm", "model.dim=16", "data=text", f"data.train={tmp_path}/text.txt"]
    lm += ["loader.batch_size=4", "optim.lr=0.05", "trainer.max_epochs=2"]
    commands.lfmmi("train", *lm, f"units_from={ctc}/final.ckpt", f"run_dir={tmp_path}/lm")
    audio = min(audio_folder(corpus_of(tiny).tests["test"]).glob("*.wav"))
    plain = lfmmi.load(ctc / "final.ckpt", method="beam").transcribe(audio)
    options = {"token_lm": tmp_path / "lm/final.ckpt", "token_lm_weight": 100}
    fused = lfmmi.load(ctc / "final.ckpt", **options).transcribe(audio)
    assert fused.text == word != plain.text
    rescored = lfmmi.load(ctc / "final.ckpt", **options, token_lm_use="rescoring").transcribe(audio)
    assert sorted(dict(rescored.alternatives)) == sorted(dict(plain.alternatives))
    assert rescored.alternatives[0][1] < plain.alternatives[0][1]


@pytest.mark.slow
def test_checkpoints_of_two_kinds_are_swept_compared_and_heard(tiny, chain, ctc, tmp_path, capsys):
    both = f"checkpoint=[{chain}/final.ckpt,{ctc}/final.ckpt]"
    more = ["sweep.lm_weight=[1,2]", "lattices=true", f"out_dir={tmp_path}"]
    commands.lfmmi("evaluate", both, *tiny, *more)
    printed, stored = capsys.readouterr(), metrics(tmp_path)
    assert "goes without lattices, sweep.lm_weight" in printed.err
    assert len([*tmp_path.glob("*/sweep.json")]) == 1
    best, other = sorted(stored["results"], key=lambda row: row["wer"])
    (test,) = stored["comparisons"]
    assert test["baseline"] == best["checkpoint"] and " against " in printed.out
    assert test["difference"] == pytest.approx(other["wer"] - best["wer"])

    commands.lfmmi("score", tmp_path / other["folder"], "--out", tmp_path / "again")
    page = (tmp_path / "again/report.html").read_text()
    clips = re.findall(r'<audio [^>]*src="([^"]+)" title="([^"]+)"', page)
    assert len(clips) == round(other["ser"] * 4 / 100) > 0 and "data:audio" not in page
    split = corpus_of(tiny).tests["test"]
    for clip, key in clips:
        heard, rate = soundfile.read(tmp_path / "again" / clip)
        said = resample(*split.audio[list(split.ids).index(key)].load(), rate)
        assert len(heard) == len(said) and np.corrcoef(heard, said)[0, 1] > 0.9


PLAY = """async audio => {
    await audio.play();
    while (!audio.currentTime) await new Promise(next => audio.ontimeupdate = next);
    audio.pause();
    return [audio.title, audio.duration];
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.slow
def test_a_browser_plays_the_report_s_audio_and_fetches_nothing(tiny, chain):
    report, requests, complaints = (chain / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report)
        played = dict(player.evaluate(PLAY) for player in page.locator("audio").all())
    assert all(url.startswith(("data:", chain.as_uri())) for url in requests) and not complaints
    assert len(played) == round(metrics(chain)["ser"] * 4 / 100) > 0
    split = corpus_of(tiny).tests["test"]
    for key, seconds in played.items():
        samples, rate = split.audio[list(split.ids).index(key)].load()
        assert seconds == pytest.approx(len(samples) / rate, abs=0.15)  # MP3 pads to whole frames.


def test_references_in_another_case_or_with_marks_score_the_same(tiny, chain, tmp_path):
    split = corpus_of(tiny).tests["test"]
    rows = list(zip(split.ids, split.texts, split.audio, strict=True))
    (tmp_path / "text").write_text("".join(f"{k} <s> {t.title()} </s>\n" for k, t, _ in rows))
    (tmp_path / "wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in split.ids))
    for key, _, audio in rows:
        soundfile.write(tmp_path / f"{key}.wav", *audio.load(), "FLOAT")
    data = ["data=kaldi", f"data.test={tmp_path}", "report_audio=false", f"out_dir={tmp_path}/e"]
    commands.lfmmi("evaluate", f"checkpoint={chain}/final.ckpt", *data)
    assert metrics(tmp_path / "e")["word_errors"] == metrics(chain)["word_errors"]
    assert (tmp_path / "e/ref.txt").read_text() == (chain / "ref.txt").read_text()
    assert "<audio" not in (tmp_path / "e/report.html").read_text()


def test_a_resumed_run_keeps_its_units_whatever_would_be_built_now(tmp_path):
    (tmp_path / "text").write_text("a <noise> b\nb a\n")
    run = ["train", "model=lm", "data=text", f"data.train={tmp_path}/text", "data.val_fraction=0"]
    run += [f"run_dir={tmp_path}/run"]
    commands.lfmmi(*run, "trainer.max_epochs=1", f"cache_dir={tmp_path}/old")
    tokens = load_checkpoint(tmp_path / "run/final.ckpt").lang.tokens
    (tmp_path / "run/final.ckpt").unlink()
    with mock.patch("lfmmi.lang.lang.Lang.build", side_effect=AssertionError):
        commands.lfmmi(*run, "trainer.max_epochs=2")
    assert load_checkpoint(tmp_path / "run/final.ckpt").lang.tokens == tokens


@pytest.mark.slow
def test_the_backends_train_the_same_model(tiny, chain, tmp_path):
    reference = train(tiny, tmp_path, "model.backend=reference")
    assert metrics(reference)["log_prob"] == pytest.approx(metrics(chain)["log_prob"], rel=0.01)


def test_chunks_take_the_units_of_the_checkpoint_that_aligns_them(tiny, chain, tmp_path):
    seen = []
    step = SpeechModule.training_step

    def watched(module, batch, index):
        seen.extend(batch.lengths.tolist())
        return step(module, batch, index)

    with mock.patch.object(SpeechModule, "training_step", watched):
        run = train(tiny, tmp_path, "chunks.frames=60", f"chunks.checkpoint={chain}/final.ckpt")
    assert max(seen) == 60
    assert metrics(run)["skipped"] == 0 and metrics(run)["word_ppl"] > 1


def test_init_from_copies_the_encoder(tiny, ctc, tmp_path, capsys):
    start = [f"init_from={ctc}/final.ckpt", "optim.lr=1e-12"]
    key = "encoder.blocks.1.widen.weight"
    torch.testing.assert_close(weights(train(tiny, tmp_path / "a", *start))[key], weights(ctc)[key])
    assert "dim: 32 -> 256" in refusal(capsys, "train", *tiny, *start, f"run_dir={tmp_path}/b")


@pytest.mark.parametrize("key", ["init_from", "finetune_from"])
def test_a_source_keeps_the_mean_of_the_utterance(tiny, ctc, tmp_path, key):
    checkpoint = torch.load(ctc / "final.ckpt", weights_only=True)
    assert checkpoint["lfmmi"]["features"]["normalize"] == "running_mean"
    checkpoint["lfmmi"]["features"]["normalize"] = "mean"
    torch.save(checkpoint, tmp_path / "source.ckpt")
    run = train(tiny, tmp_path / "run", f"{key}={tmp_path}/source.ckpt", "model=ctc")
    assert lfmmi.load(run / "final.ckpt").description.features.normalize == "mean"


def test_a_recipes_mean_gives_way_to_a_source_that_streams(tiny, ctc, tmp_path):
    run = train(tiny, tmp_path, f"finetune_from={ctc}/final.ckpt", "features.normalize=mean")
    assert lfmmi.load(run / "final.ckpt").description.features.normalize == "running_mean"


def test_a_registered_encoder_trains_and_loads(tiny, tmp_path):
    class Strided(Encoder):
        def __init__(self, input_dim, *, dim=8):
            super().__init__()
            self.subsampling, self.output_dim = 2, dim
            self.linear = torch.nn.Linear(input_dim, dim)

        def forward(self, features, lengths):
            return self.linear(features[:, ::2])

    own = ["~model.encoder", "model.encoder={kind:strided,dim:5}", f"run_dir={tmp_path}"]
    with mock.patch.dict(lfmmi.models.table.ENCODERS.entries):
        register_encoder("strided", Strided)
        commands.lfmmi("train", *tiny, *BRIEF, *own)
        assert lfmmi.load(tmp_path / "final.ckpt").model.encoder.linear.out_features == 5
    with pytest.raises(lfmmi.InputError, match="register_encoder"):
        lfmmi.load(tmp_path / "final.ckpt")


def test_the_largest_batch_comes_first_and_gradients_are_clipped(tiny, tmp_path):
    sizes, norms = [], []
    infer, step = ChainModel.infer, torch.optim.AdamW.step

    def sized(model, batch):
        if model.training:
            sizes.append(batch.features.numel())
        return infer(model, batch)

    def measured(optimizer, closure):
        closure()
        gradients = [p.grad for group in optimizer.param_groups for p in group["params"]]
        norms.append(torch.nn.utils.get_total_norm(gradients).item())
        return step(optimizer)

    with (
        mock.patch.object(ChainModel, "infer", sized),
        mock.patch.object(torch.optim.AdamW, "step", measured),
    ):
        train(tiny, tmp_path, "trainer.gradient_clip_val=0.01")
    assert len(sizes) == len(norms) + 1 and sizes[0] == max(sizes) > min(sizes)
    assert norms == pytest.approx([0.01] * len(norms), rel=1e-3)


@pytest.mark.slow
def test_a_compiled_encoder_trains_the_same_model(tiny, tmp_path):
    graphs = []

    def backend(graph, inputs):  # Inductor itself would take minutes.
        graphs.append(graph)
        return graph.forward

    # Compiling leaves out the fused kernel, whose other rounding Adam would magnify.
    with mock.patch("lfmmi.models.encoders.block_output._can_fuse", return_value=False):
        plain = train(tiny, tmp_path / "plain", "model.encoder.dropout=0")
    with mock.patch("torch.compile", functools.partial(torch.compile, backend=backend)):
        compiled = train(tiny, tmp_path / "compiled", "model.encoder.dropout=0", "compile=true")
    assert graphs
    torch.testing.assert_close(weights(compiled), weights(plain))


def poisoned(where):
    """Patch the network so that `where(step)` says which rows of its output become NaN."""
    infer, steps = ChainModel.infer, iter(range(10**6))

    def patched(model, batch):
        outputs = infer(model, batch)
        if model.training:
            outputs.scores[where(next(steps))] = torch.nan
        return outputs

    return mock.patch.object(ChainModel, "infer", patched)


def test_an_utterance_with_nan_is_dropped_alone(tiny, tmp_path, capsys):
    with poisoned(lambda step: slice(1 if step == 2 else 0)):
        run = train(tiny, tmp_path)
    error = capsys.readouterr().err
    assert error.count("its scores hold NaN") == 1 and "0 updates were skipped" in error
    assert all(weight.isfinite().all() for weight in weights(run).values())


def test_a_run_of_bad_steps_stops_with_a_message(tiny, tmp_path, capsys):
    arguments = [*tiny, *SMALL_ENCODER, *BRIEF, "optim.max_bad_steps=3", f"run_dir={tmp_path}"]
    with poisoned(lambda step: slice(None)):
        assert "3 updates in a row" in refusal(capsys, "train", *arguments)


@pytest.mark.parametrize("name", sorted(path.stem for path in conf_dir().glob("experiment/an4*")))
@pytest.mark.slow
def test_an_an4_experiment_builds_and_steps(name, tiny, chain, tmp_path):
    more = [f"chunks.checkpoint={chain}/final.ckpt"] if name == "an4_chunks" else []
    more += ["data=digits", "data.val_fraction=0", "decode.lm=null", "augment.speeds=[1.0]"]
    more += ["trainer.max_steps=1", "loader.train_subset=4", f"run_dir={tmp_path}"]
    commands.lfmmi("train", f"experiment={name}", *tiny, *more)
    assert metrics(tmp_path)["wer"] is not None


@pytest.mark.slow
def test_an4_reads_its_own_lexicon_and_lm(shared, tmp_path):
    brief = ["trainer.max_steps=2", "augment.speeds=[1.0]", "loader.train_subset=4"]
    corpus = ["experiment=an4_chain", f"data.root={shared}/an4"]
    commands.lfmmi("train", *corpus, *SMALL_ENCODER, *brief, f"run_dir={tmp_path}")
    figures, system = metrics(tmp_path), load_checkpoint(tmp_path / "final.ckpt")
    assert (figures["utterances"], figures["words"], figures["skipped"]) == (130, 773, 0)
    assert system.lang.kind == "phones" and "NOVEMBER" not in system.word_lm.words


@pytest.mark.parametrize("name", ["librispeech_chain", "librispeech_ctc", "mini_librispeech_chain"])
@pytest.mark.slow
def test_a_librispeech_recipe_runs_on_a_miniature(name, tmp_path):
    data = compose("train", [f"experiment={name}"])["data"]
    write_librispeech(tmp_path / "corpus", [*data["train"], *(data["val"] or []), *data["test"]])
    # The recipe's own model, on one CPU process and in float32, which CPUs are quicker at.
    here = ["trainer.accelerator=cpu", "trainer.strategy=auto", "trainer.devices=1"]
    here += ["trainer.precision=32-true", "trainer.max_epochs=1", "loader.workers=0"]
    here += ["trainer.check_val_every_n_epoch=1", "save.keep_epochs=0", f"run_dir={tmp_path}"]
    commands.lfmmi("train", f"experiment={name}", f"data.root={tmp_path}/corpus", *here)
    results = metrics(tmp_path).get("results", [metrics(tmp_path)])
    assert [row["data"] for row in results] == data["test"]
    assert all(row["wer"] is not None and row["utterances"] == 3 for row in results)
    for path in tmp_path.rglob("*.ckpt"):
        path.unlink()  # Hundreds of megabytes.
