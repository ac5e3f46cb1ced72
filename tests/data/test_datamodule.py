import pickle
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from lfmmi.audio.features import FEATURES, Extractor, FeatureConfig
from lfmmi.audio.reading import AudioFile
from lfmmi.data.batching.config import LoaderConfig
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.inputs.augment import AugmentConfig
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.skipping import IMPOSSIBLE, TOO_LONG, TOO_SHORT, UNKNOWN_WORDS
from lfmmi.errors import InputError
from lfmmi.graphs.graph import Graph
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from tests.data.makers import RATE, by_id, corpus_of, cut, manifest, many_cuts, module_of, noise

SMALL = LoaderConfig(max_frames=250)
PLAIN = AugmentConfig(speeds=[1.0], freq_masks=0, time_masks_per_second=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("corpus")


@pytest.fixture(scope="module")
def corpus(folder):
    cuts = many_cuts(folder, 26)
    return corpus_of(folder, cuts[:24], cuts[24:])


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def test_batches_depend_on_seed_and_epoch_and_not_on_workers_or_global_state(corpus, folder):
    def epoch(number, workers=0, seed=0, max_frames=250):
        loader = LoaderConfig(max_frames=max_frames, workers=workers)
        module = module_of(corpus, folder, loader=loader, seed=seed)
        module.set_epoch(number)
        torch.manual_seed(workers)
        np.random.seed(workers)
        before = torch.get_rng_state()
        batches = list(module.train_dataloader())
        assert torch.equal(before, torch.get_rng_state())
        assert len(batches) == module.steps_per_epoch()
        assert all(batch.features[..., 0].numel() <= max_frames for batch in batches)
        return by_id(batches)

    first = epoch(1)
    assert sorted(first) == list(corpus.train.ids)
    assert same(first, epoch(1, workers=2)) and same(first, epoch(1, max_frames=900))
    assert not same(first, epoch(2)) and not same(first, epoch(1, seed=1))
    speeds = {round((40 + int(key[1:])) / len(matrix), 1) for key, matrix in first.items()}
    assert speeds == {0.9, 1.0, 1.1}


def test_a_loader_survives_the_pickling_that_spawned_workers_need(corpus, folder):
    loader = module_of(corpus, folder, loader=SMALL).train_dataloader()
    dataset = pickle.loads(pickle.dumps(loader.dataset))
    assert same(by_id(dataset[order][0] for order in loader.sampler), by_id(loader))


def test_a_batch_holds_what_the_extractor_and_the_lang_give(corpus, folder):
    lang = Lang.build(corpus.train.texts)
    whole = LoaderConfig(max_frames=5000)
    module = module_of(corpus, folder, lang, supervision="numerators", augment=PLAIN, loader=whole)
    extract = Extractor(module.features)
    for loader, tolerance in [
        (module.split_dataloader("test"), 0),
        (module.train_dataloader(), 0.01),
    ]:
        (batch,) = loader
        for row, key in enumerate(batch.ids):
            expected = torch.from_numpy(extract(*AudioFile(folder / f"{key}.wav").load()))
            assert batch.lengths[row] == len(expected)
            assert (batch.features[row, : len(expected)] - expected).abs().max() <= tolerance
            assert not batch.features[row, len(expected) :].any()
            graph = lang.numerator(batch.texts[row]).state_dict()
            torch.testing.assert_close(batch.numerators[row].state_dict(), graph, rtol=0, atol=0)
    (batch,) = module_of(corpus, folder, lang).split_dataloader("test")
    for text, tokens, length in zip(batch.texts, batch.targets, batch.target_lengths, strict=True):
        assert tokens.tolist() == lang.encode(text) + [0] * (len(tokens) - length)


def test_an_utterance_has_the_same_features_beside_one_ten_times_as_long(tmp_path):
    short, long = cut(tmp_path, "short", "a", 0.3), cut(tmp_path, "long", "a", 3)
    alone, beside = (
        by_id(module_of(corpus_of(tmp_path, [long], test), tmp_path).split_dataloader("test"))
        for test in ([short], [short, long])
    )
    np.testing.assert_array_equal(alone["short"], beside["short"])


def test_a_second_run_computes_nothing_and_changes_never_meet_stale_entries(tmp_path):
    cuts = [cut(tmp_path, "x", "a b")]

    def run(**arguments):
        (batch,) = module_of(corpus_of(tmp_path, cuts), tmp_path, **arguments).train_dataloader()
        return batch, {path: path.stat().st_ino for path in tmp_path.rglob("*/*/*.shard")}

    first, files = run()
    assert files and run()[1] == files
    assert run(features=FeatureConfig(dims=20))[0].features.shape[2] == 20
    cuts[0]["supervisions"][0]["text"] = "b a"
    retold, _ = run()
    assert torch.equal(retold.features, first.features)
    assert retold.targets.tolist() == first.targets.flip(1).tolist()
    soundfile.write(tmp_path / "x.wav", noise(0.5, seed=7), RATE, "PCM_16")
    assert not torch.equal(run()[0].features, first.features)


def test_editing_a_registered_kind_of_features_renews_its_cache(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    corpus = corpus_of(tmp_path, [cut(tmp_path, "x", "a")])
    for value in (1, 20):
        code = f"def build(config):\n    return lambda samples: samples.new_full((9, 4), {value})\n"
        (tmp_path / "my_features.py").write_text(code)
        monkeypatch.delitem(sys.modules, "my_features", raising=False)
        monkeypatch.setitem(FEATURES.entries, "mine", import_module("my_features").build)
        config = FeatureConfig("mine", dims=4, normalize="none")
        (batch,) = module_of(corpus, tmp_path, features=config).split_dataloader("train")
        assert batch.features.unique().tolist() == [value]


def test_training_leaves_out_and_names_what_evaluation_keeps(tmp_path, caplog):
    cuts = [
        cut(tmp_path, "fine", "a a b", 0.1),  # Four output frames: a, blank, a, b.
        cut(tmp_path, "impossible", "a a b", 0.09),
        cut(tmp_path, "empty", ""),
        cut(tmp_path, "unknown", "a zebra"),
        cut(tmp_path, "tiny", "a", 50 / RATE),
        cut(tmp_path, "long", "a", 3),
        cut(tmp_path, "other_rate", "b", rate=22050),
    ]
    (tmp_path / "lexicon").write_text("a A\nb B\n")
    config = LangConfig(lexicon=str(tmp_path / "lexicon"), silence_phone=None)
    lang = Lang.build(["a b"], config, mmi=False)
    module = module_of(
        corpus_of(tmp_path, cuts, cuts), tmp_path, lang, loader=replace(SMALL, max_skipped=1)
    )
    for epoch in range(8):
        module.set_epoch(epoch)
        seen = by_id(module.train_dataloader())
        assert seen.keys() == {"fine", "empty", "other_rate"}
        assert len(seen["fine"]) >= 10, "a speed made it impossible"
    assert {skip.id: skip.reason for skip in module.skipped("train")} == {
        "impossible": IMPOSSIBLE,
        "unknown": UNKNOWN_WORDS,
        "tiny": TOO_SHORT,
        "long": TOO_LONG,
    }
    assert sum("impossible" in message for message in caplog.messages) == 1
    assert "zebra (1)" in caplog.text

    batches = list(module.split_dataloader("test"))
    assert [skip.id for skip in module.skipped("test")] == ["tiny"]
    assert len(by_id(batches)) == 6 and len(by_id(batches)["other_rate"]) == 50
    unscored = [k for b in batches for k, ok in zip(b.ids, b.scorable, strict=True) if not ok]
    assert unscored == ["unknown"]


def test_the_unknown_word_stands_in_and_is_reported(tmp_path, caplog):
    (tmp_path / "lexicon").write_text("a A\n<unk> SPN\n")
    lang = Lang.build(["a"], LangConfig(lexicon=str(tmp_path / "lexicon")), mmi=False)
    module = module_of(corpus_of(tmp_path, [cut(tmp_path, "x", "a zebra")]), tmp_path, lang)
    (batch,) = module.train_dataloader()
    assert batch.targets[0].tolist() == lang.encode("a <unk>")
    assert "read as the unknown word. The commonest: zebra (1)" in caplog.text


def test_no_usable_utterance_and_missing_audio_are_errors(tmp_path):
    corpus = corpus_of(tmp_path, [cut(tmp_path, "x", "abababababab", 0.1)])
    with pytest.raises(InputError, match=IMPOSSIBLE):
        module_of(corpus, tmp_path).prepare()
    assert module_of(corpus, tmp_path, min_frames=False).skipped("train") == ()
    (tmp_path / "x.wav").unlink()
    with pytest.raises(InputError, match=r"train\.jsonl:1: utterance x: .*x\.wav"):
        module_of(corpus, tmp_path).prepare()


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_are_disjoint_and_in_step(corpus, folder, ranks):
    module = module_of(corpus, folder, loader=SMALL)
    for make in (
        module.train_dataloader,
        module.train_subset_dataloader,
        lambda *place: module.split_dataloader("test", *place),
    ):
        alone = by_id(make(0, 1))
        shares = [list(make(rank, ranks)) for rank in range(ranks)]
        assert len(set(map(len, shares))) == 1
        assert same(by_id(batch for share in shares for batch in share), alone)


def test_resuming_ignores_what_workers_fetched_ahead(corpus, folder):
    loader = replace(SMALL, workers=2)
    whole = list(module_of(corpus, folder, loader=SMALL).train_dataloader())
    module = module_of(corpus, folder, loader=loader)
    for step, _ in enumerate(module.train_dataloader(), 1):
        module.advance()
        if step == 2:
            break
    resumed = module_of(corpus, folder, loader=SMALL)
    resumed.load_state_dict(module.state_dict())
    rest = resumed.train_dataloader()
    assert len(rest) == len(whole) - 2 and resumed.epochs_done == 2 / len(whole)
    assert [batch.ids for batch in rest] == [batch.ids for batch in whole[2:]]
    assert same(by_id(rest), by_id(whole[2:]))


@pytest.mark.parametrize("fit", ["pad", "speed"])
@pytest.mark.parametrize("allowed", [3, [45, 51, 57, 63, 72]])
def test_allowed_lengths_make_batches_of_one_length(corpus, folder, fit, allowed):
    loader = replace(SMALL, allowed_lengths=allowed, length_fit=fit)
    module, lengths = module_of(corpus, folder, loader=loader), set()
    for epoch in range(3):
        module.set_epoch(epoch)
        batches = list(module.train_dataloader())
        assert len(batches) == module.steps_per_epoch() and len(by_id(batches)) == 24
        assert all(len(set(batch.lengths.tolist())) == 1 for batch in batches)
        lengths |= {batch.features.shape[1] for batch in batches}
    assert len(lengths) == 3 if allowed == 3 else lengths <= set(allowed)
    largest = module.largest_batch().features.numel()
    assert largest == max(batch.features.numel() for batch in batches)


def test_speed_reaches_a_length_with_almost_no_padding(corpus, folder):
    loader = LoaderConfig(allowed_lengths=[42, 48, 54, 60, 66], length_fit="speed")
    module = module_of(corpus, folder, loader=loader, augment=PLAIN)
    for matrix in by_id(module.train_dataloader()).values():
        assert len(matrix) - len(np.unique(matrix, axis=0)) <= 1


def stored_split(matrices, **columns):
    ids = [f"m{row}" for row in range(len(matrices))]
    frames = np.array([len(matrix) + 1 for matrix in matrices])
    return Split(
        "train", ids, ["a"] * len(ids), ids, features=matrices, num_frames=frames, **columns
    )


def test_a_nan_stays_out_of_the_batch_and_is_named_once(tmp_path, caplog):
    matrices = [np.random.default_rng(n).normal(size=(20, 5)).astype(np.float32) for n in range(3)]
    matrices[1][3, 2] = np.nan
    module = module_of(Corpus(stored_split(matrices)), tmp_path)
    for _ in range(2):
        (batch,) = module.train_dataloader()
        assert batch.features.isfinite().all() and batch.lengths.tolist() == [20] * 3
        assert batch.scorable.tolist() == [key != "m1" for key in batch.ids]
    assert caplog.text.count("m1") == 1


def test_imported_numerators_and_frame_weights_pass_through(tmp_path):
    loop = Graph([0], [0], [6], [0.0], [0.0], [0.0])
    matrices = [np.ones((9, 5), np.float32), np.ones((4, 5), np.float32)]
    weights = [np.array([0, 1, 0.5]), np.array([1, 1])]
    split = stored_split(matrices, numerators=[loop, Graph.empty()], frame_weights=weights)

    def batches(split, num_classes):
        module = SpeechDataModule(
            Corpus(val=split, num_classes=num_classes), None, cache_dir=tmp_path
        )
        return list(module.val_dataloader()[0])

    (batch,) = batches(split, 7)
    assert batch.frame_weights.tolist() == [[0, 1, 0.5], [1, 1, 0]]
    assert batch.scorable.tolist() == [True, False] and batch.numerators[0].label.tolist() == [6]
    assert not batches(replace(split, numerators=None), 7)[0].scorable.any()
    with pytest.raises(InputError, match="m0: its numerator has label 7, but there are 6"):
        batches(split, 6)


def test_data_that_cannot_give_the_models_features_is_refused(corpus, tmp_path):
    stored = stored_split([np.ones((9, 5), np.float32)])
    with_cmvn = replace(stored, normalized="mean")
    for trained_on, tested_on, message in [
        (corpus.train, stored, "no audio"),
        (stored, corpus.train, "No stored features"),
        (with_cmvn, replace(stored, normalized="mean_variance"), "data.cmvn=mean"),
        (stored, replace(stored, normalized="mean_variance"), "data.cmvn=none"),
        (stored, stored_split([np.ones((9, 6), np.float32)]), "5 columns"),
    ]:
        features = resolve_features(FeatureConfig(), trained_on)
        module = SpeechDataModule(Corpus(val=tested_on), ModelInputs(features), cache_dir=tmp_path)
        with pytest.raises(InputError, match=message):
            list(module.split_dataloader("val"))


def test_graphs_laid_out_for_a_gpu_come_back_from_a_worker(corpus, folder):
    lang = Lang.build(corpus.train.texts)
    module = module_of(
        corpus, folder, lang, supervision="numerators", loader=LoaderConfig(workers=1)
    )
    (plain,) = module.split_dataloader("test")
    strategy = SimpleNamespace(root_device=torch.device("cuda"))
    module.trainer = SimpleNamespace(strategy=strategy, global_rank=0, world_size=1)
    loader = module.split_dataloader("test")
    assert loader.pin_memory
    loader.pin_memory = False
    (batch,) = loader
    assert batch.numerators._layouts and not plain.numerators._layouts


def test_the_largest_batch_can_be_one_long_utterance(tmp_path):
    lengths = {"a": 0.5, "b": 0.5, "long": 12, "longest": 20}
    cuts = [cut(tmp_path, key, "a", seconds) for key, seconds in lengths.items()]
    assert module_of(corpus_of(tmp_path, cuts), tmp_path, augment=PLAIN).largest_batch().ids == [
        "longest"
    ]


def test_a_transcript_that_the_phone_lm_rules_out_is_not_called_too_short(tmp_path):
    lang = Lang.build(["ab"], LangConfig(phone_lm_smoothing=False))
    corpus = corpus_of(tmp_path, [cut(tmp_path, "x", "ab"), cut(tmp_path, "y", "ba")])
    (skip,) = module_of(corpus, tmp_path, lang, supervision="numerators").skipped("train")
    assert skip.id == "y" and "phone LM" in skip.reason


def test_binding_equal_inputs_keeps_the_place_and_others_read_the_corpus_again(tmp_path):
    path = manifest(tmp_path / "cuts.jsonl", [cut(tmp_path, key, "A, b!") for key in "xy"])
    module = SpeechDataModule.from_data(
        path, cache_dir=tmp_path, val_fraction=0, loader={"batch_size": 1}
    )
    lang = Lang.build(["A, b! a"], mmi=False)
    inputs = ModelInputs(module.features, lang=lang, supervision="targets")
    module.bind(inputs)
    module.advance()
    module.bind(replace(inputs))
    assert module.epochs_done == 0.5
    for normalize, text in ((True, "a b"), (False, "A, b!")):
        module.bind(replace(inputs, normalize_text=normalize))
        assert [batch.texts for batch in module.train_dataloader()] == [[text]] * 2
