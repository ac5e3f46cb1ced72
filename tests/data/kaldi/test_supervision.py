import gzip
import pickle

import numpy as np
import pytest
import torch

from lfmmi.data import ScpDataset
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.supervision import Experiment, Numerators
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.files.keyed import refuse
from lfmmi.files.matrix import read_matrices
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import read_graphs
from lfmmi.losses.chain import ChainLoss
from lfmmi.losses.denominator import Denominator
from tests.files.damage import assert_survives_damage
from tests.graphs.plain_sums import forward


@pytest.fixture
def exp(shared):
    return shared / "kaldi_exp"


def load(exp, folder="e2e", train="train", **options):
    paths = {key: exp / "exp" / folder / name for key, name in options.items()}
    data = {"train": exp / "data" / train, "test": exp / "data/test", "val_fraction": 0}
    return load_corpus({"kind": "kaldi", **data, **paths}, cache_dir=exp)


def test_numerators_made_from_training_graphs_score_as_kaldis(exp):
    dataset = ScpDataset(
        exp / "data/train/feats.scp",
        exp / "exp/e2e/fst.*.scp",
        transition_model=exp / "exp/e2e/final.mdl",
        normalization=exp / "exp/e2e/normalization.fst",
    )
    expected = read_graphs(exp / "exp/e2e/num.scp")
    rng = np.random.default_rng(0)
    assert list(dataset.ids) == list(expected)
    for key, (_, graph) in zip(dataset.ids, dataset, strict=True):
        scores = rng.normal(size=(12, 42))
        assert (
            -np.inf
            < forward(graph, scores)
            == pytest.approx(forward(expected[key], scores), abs=1e-4)
        )


def test_kaldis_objective_from_its_own_examples(exp):
    folder = exp / "expected/cegs"
    matrices = read_matrices(folder / "e2e_merged.mats.ark")
    graphs = list(read_graphs(folder / "e2e_merged.fsts.ark").values())
    denominator = Denominator(Graph.read(exp / "exp/e2e/den.fst"), backend="reference")
    loss = ChainLoss(denominator, l2_regularize=5e-5, xent_regularize=0.1)
    sums = np.zeros(4)
    for line in (folder / "e2e_merged.txt").read_text().splitlines()[1:]:
        key, _, batch, frames = line.split()[:4]
        batch, frames = int(batch), int(frames)
        scores, xent = (
            torch.tensor(matrices[f"{key}/{name}"]).view(frames, batch, -1).transpose(0, 1)
            for name in ("output", "output-xent")
        )
        numerators, graphs = graphs[:batch], graphs[batch:]
        out = loss(scores, torch.full((batch,), frames), numerators, xent_scores=xent)
        sums += [out.log_prob.sum(), out.terms["l2"], out.terms["xent"], out.num_frames.sum()]
    assert sums[3] == 535
    np.testing.assert_allclose(sums[:3] / 535, [-0.156285, -0.0017767, -0.374845], atol=1e-6)


def test_the_dataset_reads_a_pair_only_when_asked(exp, tmp_path):
    for name, source in (("feats.ark", "feats/train.ark"), ("num.ark", "exp/e2e/num.ark")):
        (tmp_path / name).with_suffix(".scp").write_text(f"george-0-07 {name}:12\nb {name}:1\n")
        (tmp_path / f"{name}.later").symlink_to(exp / source)
    (tmp_path / "lengths").write_text("george-0-07 65\nb 3\n")
    dataset = ScpDataset(tmp_path / "feats.scp", tmp_path / "num.scp", tmp_path / "lengths")
    for path in tmp_path.glob("*.later"):
        path.rename(path.with_suffix(""))
    features, graph = pickle.loads(pickle.dumps(dataset))[1]
    assert features.shape == (65, 40) and dataset.lengths.tolist() == [3, 65]
    assert graph.num_arcs == read_graphs(exp / "exp/e2e/num.scp")["george-0-07"].num_arcs
    with pytest.raises(InputError, match=r"feats\.scp:2: b "):
        dataset[0]


def test_a_corpus_with_no_text_and_some_numerators_missing(exp, tmp_path):
    (tmp_path / "feats").symlink_to(exp / "feats")
    (tmp_path / "exp").symlink_to(exp / "exp")
    (tmp_path / "feats.scp").write_text((exp / "data/train/feats.scp").read_text())
    lines = (exp / "exp/e2e/num.scp").read_text().splitlines(keepends=True)
    (tmp_path / "num.1.scp").write_text("".join(lines[2:50]))
    (tmp_path / "num.2.scp").write_text("".join(lines[50:]))
    corpus = load(exp, train=tmp_path, numerators=tmp_path / "num.*.scp", denominator="den.fst")
    assert (len(corpus.train), corpus.num_classes, corpus.denominator.num_arcs) == (198, 42, 480)
    assert [skip.reason for skip in corpus.train.skipped] == ["no numerator"] * 2
    last = read_graphs(exp / "exp/e2e/num.scp")[corpus.train.ids[-1]]
    np.testing.assert_array_equal(corpus.train.numerators[-1].weight, last.weight)
    assert len(corpus.tests["test"]) == 50
    assert corpus.tests["test"].numerators[0].min_frames is None


def test_a_transition_model_leaves_pdf_numerators_alone(exp):
    plain = load(exp, numerators="num.scp", denominator="den.fst")
    both = load(exp, numerators="num.scp", denominator="den.fst", transition_model="0.trans_mdl")
    np.testing.assert_array_equal(both.train.numerators[3].weight, plain.train.numerators[3].weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numerators": "fst.1.scp", "denominator": "den.fst"}, "george-0-07.*transition_model"),
        ({"numerators": "num.scp"}, "data.denominator"),
        ({"denominator": "den.fst"}, "data.numerators"),
        ({"numerators": "*.scp", "denominator": "den.fst"}, "is also at"),
        (
            {
                "numerators": "num.scp",
                "denominator": "../reg/den.fst",
                "transition_model": "final.mdl",
            },
            "one experiment",
        ),
    ],
)
def test_files_that_do_not_belong_together(exp, options, message):
    with pytest.raises(InputError, match=message):
        load(exp, **options).train.numerators[0]


def test_an_alignments_numerator_accepts_the_alignment(exp):
    files = {"alignments": "ali.*.gz", "transition_model": "0.trans_mdl", "denominator": "den.fst"}
    train = load(exp, "reg", "strings", **files).train
    lines = (exp / "expected/reg_ali_pdf.txt").read_text().splitlines()
    for line, graph in zip(lines, train.numerators, strict=True):
        only = np.where(np.eye(56)[[int(pdf) for pdf in line.split()[1:]]], 0, -np.inf)
        assert forward(graph, only) > -np.inf == forward(graph, only[::-1])


@pytest.mark.parametrize("kind", ["training graph", "alignment", "gzipped alignment"])
def test_damaged_supervision(exp, tmp_path, kind):
    path, folder = tmp_path / "one.ark", exp / ("exp/reg" if "alignment" in kind else "exp/e2e")
    if kind == "training graph":
        data = (folder / "fst.1.ark").read_bytes()
        path.write_bytes(data[: data.index(b"george", 1)])
    else:
        data = gzip.decompress((folder / "ali.1.gz").read_bytes())[: 18 + 5 * 113]
        path.write_bytes(gzip.compress(data, mtime=0) if "gzipped" in kind else data)
    options = KaldiOptions(
        **{"numerators" if kind == "training graph" else "alignments": path},
        transition_model=folder / "0.trans_mdl",
        normalization=folder / "normalization.fst",
    )
    experiment = Experiment(options)

    def read():
        return list(
            Numerators(options, experiment, refuse).column(["george-0-07", "george-s01"])[0]
        )

    assert_survives_damage(path, read, 120)
