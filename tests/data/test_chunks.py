import pickle
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.batching.aligners import KaldiAligner, ModelAligner
from lfmmi.data.batching.chunks import ChunkConfig, chunk_split, chunk_starts, frame_weights
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.skipping import UNKNOWN_WORDS
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.lang.config import LangConfig
from lfmmi.lang.kaldi.chunk_graphs import ChunkCompiler
from lfmmi.lang.lang import Lang
from lfmmi.losses.chain import ChainLoss
from lfmmi.losses.denominator import Denominator
from tests.graphs.plain_sums import forward


@pytest.fixture
def kaldi(shared, tmp_path):
    exp = shared / "kaldi_exp/exp/reg"
    options = {
        "kind": "kaldi",
        "train": shared / "kaldi_exp/data/strings",
        "val_fraction": 0,
        "alignments": exp / "ali.1.gz",
        "transition_model": exp / "0.trans_mdl",
        "denominator": exp / "den.fst",
    }
    corpus = load_corpus(options, cache_dir=tmp_path)

    def cut(split=corpus.train, subsampling=3, **config):
        settings = {"features": FeatureConfig(), "subsampling": subsampling, "cache_dir": tmp_path}
        return chunk_split(split, KaldiAligner(options), ChunkConfig(**config), **settings)

    return corpus, cut


def objective(denominator, scores, numerator):
    loss = ChainLoss(Denominator(denominator, leaky_hmm_coefficient=0, backend="reference"))
    return loss(
        torch.tensor(scores)[None], torch.tensor([len(scores)]), [numerator]
    ).log_prob.item()


@pytest.mark.parametrize(("size", "overlap"), [(1, 0), (7, 0), (7, 3), (10, 5), (50, 10)])
def test_chunks_overlap_and_every_frame_weighs_one(size, overlap):
    for frames in range(1, 3 * size + 5):
        starts = chunk_starts(frames, size, overlap)
        assert (np.diff(starts) <= size - overlap).all() and starts[-1] == max(frames - size, 0)
        total = np.zeros(frames)
        for first in starts:
            total[first : first + size] += frame_weights(frames, size, overlap, first)
        np.testing.assert_allclose(total, 1, rtol=1e-6)


def test_weights_fade_at_a_cut_but_not_at_the_utterances_edge():
    np.testing.assert_allclose(frame_weights(9, 6, 3, 0), [1, 1, 1, 0.75, 0.5, 0.25])


def test_chunks_of_kaldis_alignments(kaldi, shared):
    corpus, cut = kaldi
    chunks = pickle.loads(pickle.dumps(cut()))
    lines = (shared / "kaldi_exp/expected/reg_ali_pdf.txt").read_text().splitlines()
    pdfs = {key: [int(pdf) for pdf in rest] for key, *rest in map(str.split, lines)}
    assert set(chunks.num_frames) == {150}
    assert sum(weights.sum() for weights in chunks.frame_weights) == pytest.approx(855)
    for row in range(0, len(chunks), 3):
        key, first = chunks.ids[row].rsplit("-", 1)
        first = int(first)
        whole = corpus.train.features[corpus.train.ids.index(key)][first : first + 150]
        assert chunks.features[row].shape == (150, 40)
        np.testing.assert_array_equal(chunks.features[row][: len(whole)], whole)
        # A model that is sure of the alignment leaves the denominator nothing more to add.
        sure = 30 * np.eye(56)[pdfs[key][first // 3 : first // 3 + 50]]
        assert objective(corpus.denominator, sure, chunks.numerators[row]) == pytest.approx(
            0, abs=1e-3
        )
        late = np.roll(sure, 4, axis=0)
        assert objective(corpus.denominator, late, chunks.numerators[row]) < -10


def test_utterances_shorter_than_a_chunk_are_kept_whole(kaldi):
    chunks = kaldi[1](frames=600)
    assert chunks.num_frames.tolist() == [339, 357, 600, 600, 399, 312, 264]
    assert chunks.numerators[0].min_frames == 113 and not chunks.skipped


def test_an_utterance_with_no_alignment_is_counted(kaldi):
    corpus, cut = kaldi
    renamed = replace(corpus.train, ids=["stranger", *corpus.train.ids[1:]])
    assert [skip[:2] for skip in cut(renamed).skipped] == [("stranger", "no alignment")]


def test_alignments_at_another_frame_rate_are_refused(kaldi):
    with pytest.raises(InputError, match=r"george-s01.*113 frames.*convert-ali"):
        kaldi[1](subsampling=1)


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("grammar", [{"phone_lm_order": 3}, {"denominator": "word_loop"}])
def test_chunks_of_a_models_alignments(tmp_path, topology, grammar):
    lang = Lang.build(["ab ba", "a b"], LangConfig(topology=topology, **grammar))
    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=(n, lang.num_classes)).astype(np.float32) for n in (30, 2, 30)]
    names = ["good", "short", "strange"]
    texts = ["ab ba ab", "ab ba", "xyz"]
    split = Split("train", names, texts, names, features=matrices, num_frames=np.array([30, 2, 30]))
    features = resolve_features(FeatureConfig(normalize="none"), split)
    aligner = ModelAligner(lang, features, lambda frames: frames, tmp_path, "identity")
    settings = {"features": features, "subsampling": 1, "cache_dir": tmp_path}
    exact, loose = (
        chunk_split(split, aligner, ChunkConfig(10, 0, tolerance), max_skipped=1, **settings)
        for tolerance in (0, 2)
    )
    with pytest.raises(InputError, match="2 of 3 training utterances cannot be used"):
        chunk_split(split, aligner, ChunkConfig(10, 0, 0), **settings)
    assert list(exact.ids) == ["good-0", "good-10", "good-20"]
    assert [skip.id for skip in exact.skipped] == ["short", "strange"]
    columns = np.concatenate([graph.label for graph in exact.numerators])
    sure = np.where(np.eye(lang.num_classes)[columns], 30.0, -30.0)
    assert forward(lang.numerator(texts[0]), sure) > 30 * 30 - 50
    for row in range(3):
        scores = sure[10 * row : 10 * row + 10]
        assert objective(lang.denominator(), scores, loose.numerators[row]) == pytest.approx(
            0, abs=1e-3
        )
        flat = [
            objective(lang.denominator(), 0 * scores, c.numerators[row]) for c in (exact, loose)
        ]
        assert flat[0] < flat[1] < 0


def test_alignments_and_numerators_are_made_once_for_each_model_and_text(tmp_path):
    lang = Lang.build(["ab ba", "a b"], LangConfig(phone_lm_order=2))
    matrices = np.random.default_rng(0).normal(size=(2, 20, lang.num_classes)).astype(np.float32)
    names, frames = ["one", "two"], np.array([20, 20])
    split = Split("train", names, ["ab", "xyz"], names, features=matrices, num_frames=frames)
    features = resolve_features(FeatureConfig(normalize="none"), split)
    settings = {"features": features, "subsampling": 1, "cache_dir": tmp_path}

    def work(model="first", size=10, split=split):
        """The utterances that were aligned, the graphs built, and the utterances skipped."""
        network = mock.Mock(side_effect=lambda frames: frames)
        aligner = ModelAligner(lang, features, network, tmp_path, model)
        build = ChunkCompiler.numerator
        with mock.patch.object(ChunkCompiler, "numerator", autospec=True, side_effect=build) as spy:
            chunks = chunk_split(split, aligner, ChunkConfig(size, 0), **settings)
            assert {graph.min_frames for graph in chunks.numerators} == {size}
        return network.call_count, spy.call_count, [skip[:2] for skip in chunks.skipped]

    skipped = [("two", UNKNOWN_WORDS)]
    assert work() == (1, 2, skipped)
    assert work() == (0, 0, skipped)
    assert work(size=5) == (0, 4, skipped)
    assert work(model="second") == (1, 2, skipped)
    assert work(split=replace(split, texts=["ab", "ba"])) == (2, 4, [])


def test_audio_is_aligned_at_every_speed(shared, tmp_path):
    options = {"kind": "kaldi", "train": shared / "kaldi_exp/data/strings"}
    split = load_corpus(options | {"val_fraction": 0}, cache_dir=tmp_path).train.take([0])
    lang = Lang.build(split.texts, LangConfig(phone_lm_order=2))
    features = resolve_features(FeatureConfig(), split)
    aligner = ModelAligner(lang, features, lambda x: x[::3, : lang.num_classes], tmp_path, "thirds")
    settings = {"features": features, "subsampling": 3, "cache_dir": tmp_path, "jobs": 1}
    chunks = chunk_split(split, aligner, ChunkConfig(frames=900), speeds=(0.9, 1), **settings)
    assert list(chunks.ids) == ["sp0.9-george-s01-0", "george-s01-0"]
    assert chunks.num_frames[0] / chunks.num_frames[1] == pytest.approx(1 / 0.9, abs=0.02)
    assert [3 * graph.min_frames for graph in chunks.numerators] == chunks.num_frames.tolist()
