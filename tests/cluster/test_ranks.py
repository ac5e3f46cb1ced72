"""Gradients and figures must not depend on the number of ranks."""

import json
import math
import re

import numpy as np
import pytest
import torch

from lfmmi.files.matrix import matrix_writer
from tests.cluster.jobs import stored, table

pytestmark = pytest.mark.xdist_group("cluster-ranks")

WORDS = ["ab", "ba", "cab"]
SIZES = {1: 0, 2: 1, 101: 5}  # Utterances, and how many of them are impossible.


def write_directory(folder, size, *, impossible=0, broken=0):
    """Random features. Impossible utterances are the shortest, so they fill a batch."""
    folder.mkdir()
    random, lines, frames = np.random.default_rng(size), [], 0
    with matrix_writer(folder / "feats.ark", folder / "feats.scp") as write:
        for row in range(size):
            length = 2 if row < impossible else int(random.integers(30, 60))
            frames += 0 if row < impossible else math.ceil(length / 2)
            matrix = random.normal(size=(length, 5)).astype(np.float32)
            write(f"u{row:03}", matrix * (np.nan if row < broken else 1))
            lines.append(f"u{row:03} {WORDS[row % 3]} {random.choice(WORDS)}\n")
    (folder / "text").write_text("".join(lines))
    return frames


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The folder of the data sets, and the output frames that can be scored in each."""
    root = tmp_path_factory.mktemp("corpus")
    write_directory(root / "train", 8, broken=1)
    return root, {n: write_directory(root / str(n), n, impossible=bad) for n, bad in SIZES.items()}


def common(root):
    own = ["imports=[tests.cluster.plain_encoder]", "trainer.accelerator=cpu"]
    return [*own, "data=kaldi", "data.cmvn=none", f"cache_dir={root}/cache"]


def training(root, run_dir):
    plain = ["~model.encoder", "model.encoder={kind:plain}", "trainer.max_epochs=1"]
    plain += ["augment.freq_masks=0", "augment.time_masks_per_second=0", "data.val_fraction=0"]
    return ["train", *common(root), *plain, f"data.train={root}/train", f"run_dir={run_dir}"]


@pytest.mark.parametrize(
    ("model", "ranks", "batch_size", "accumulate"),
    [
        ("chain", 1, 8, 1),
        ("chain", 2, 4, 1),
        ("chain", 2, 1, 4),
        ("chain", 3, 2, 5),
        ("ctc", 2, 3, 2),
    ],
)
@pytest.mark.slow
def test_an_update_has_the_gradient_of_one_plain_pass(
    server, corpus, tmp_path, model, ranks, batch_size, accumulate
):
    """Unequal frames, filler batches, and a batch whose only utterance cannot be scored."""
    more = [f"loader.batch_size={batch_size}", f"trainer.accumulate_grad_batches={accumulate}"]
    more += [f"model={model}", "trainer.limit_val_batches=0"]
    done = server.run(*training(corpus[0], tmp_path), *more, ranks=ranks, gradients=True)
    assert {batch["update"] for batch in done.batches()} == {0}
    used = sorted(key for batch in done.batches() for key in batch["ids"])
    assert used == [f"u{row:03}" for row in range(8)]
    for rank in range(ranks):
        found, plain = stored(done.notes / f"gradients{rank}")
        assert plain["encoder.linear.weight"].abs().max() > 1e-4
        torch.testing.assert_close(found, plain, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.slow
def test_validation_counts_each_utterance_once(server, corpus, tmp_path, size):
    (root, frames), rows = corpus, []
    # At this rate the weights stay as they are, however many updates there are.
    more = [f"data.val={root}/{size}", "optim.lr=1e-30", f"loader.batch_size={1 + size // 30}"]
    for ranks in (1, 2, 3):
        run_dir = tmp_path / str(ranks)
        done = server.run(*training(root, run_dir), *more, ranks=ranks)
        rows.append({key: float(value) for key, value in table(run_dir)[-1].items() if "/" in key})
        log = (run_dir / "logs/train.log").read_text()
        assert set(re.findall(r"val: .* over (\d+) frames", log)) == {str(frames[size])}
        assert done.console().count("epoch 1 ") == 1
        assert all("NaN" in line or "left out" in line for line in others(done, ranks))
    assert {"val/log_prob", "val/wer", "train/log_prob"} <= rows[0].keys()
    assert rows[1] == pytest.approx(rows[0], rel=1e-9) == rows[2]


def others(done, ranks):
    return [line for rank in range(1, ranks) for line in done.console(rank).splitlines()]


@pytest.mark.slow
def test_evaluation_is_the_same_on_any_number_of_ranks(server, corpus, tmp_path):
    root, results = corpus[0], []
    server.run(*training(root, tmp_path))
    more = [f"data.test.n{size}={root}/{size}" for size in SIZES] + ["loader.batch_size=4"]
    more += [f"checkpoint={tmp_path}/final.ckpt", "save_outputs=true"]
    more += [f"data.val={root}/2", "sweep.lm_weight=[0.5,2]"]
    for ranks in (1, 2, 3):
        out_dir = tmp_path / str(ranks)
        done = server.run("evaluate", *common(root), *more, f"out_dir={out_dir}", ranks=ranks)
        assert others(done, ranks) == []
        figures = json.loads((out_dir / "metrics.json").read_text())["results"]
        assert [row["utterances"] for row in figures] == list(SIZES)
        outputs = sorted(line[:4] for line in (out_dir / "n101/outputs.scp").open())
        numbers = [row[name] for row in figures for name in ("wer", "log_prob", "words")]
        results.append(numbers)
        assert outputs == [f"u{row:03}" for row in range(101)]
        assert (out_dir / "n101/hyp.txt").read_text() == (tmp_path / "1/n101/hyp.txt").read_text()
    assert results[1] == pytest.approx(results[0], rel=1e-9) == results[2]
    # Without them, the earlier evaluation's outputs and sweep must not pass for this one's.
    assert (out_dir / "n1/sweep.json").exists()
    server.run("evaluate", *common(root), *more[:-3], f"out_dir={out_dir}")
    assert not [*out_dir.glob("*/outputs.*"), *out_dir.glob("*/sweep.json")]


def test_ranks_that_start_together_prepare_one_cache(server, tmp_path):
    done = server.train(tmp_path, f"cache_dir={tmp_path}/cache", "trainer.max_epochs=1", ranks=2)
    logs = "".join(path.read_text() for path in tmp_path.glob("logs/*.log"))
    assert logs.count("Synthesising 12 train") == 1 and done.console(1) == ""
    assert len(list(tmp_path.glob("cache/lang/*.pt"))) == 3
    assert not list(tmp_path.rglob(".partial-*"))
