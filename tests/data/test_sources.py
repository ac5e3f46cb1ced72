"""`data=auto`, and corpora of one's own."""

import numpy as np
import pytest
from lhotse import CutSet, Fbank, FbankConfig
from lhotse.features.io import NumpyFilesWriter

from lfmmi.cli.hydra.config import compose
from lfmmi.data import register_corpus
from lfmmi.data.sources.load import CORPORA, load_corpus
from lfmmi.errors import InputError
from tests.data.makers import RATE, by_id, manifest, many_cuts, module_of


@pytest.fixture
def cuts(tmp_path):
    return CutSet.from_dicts(many_cuts(tmp_path, 4))


def auto(folder, **options):
    return load_corpus({"kind": "auto", "val_fraction": 0, **options}, cache_dir=folder / "cache")


def kaldi_directory(folder, cuts):
    folder.mkdir()
    for name, column in (
        ("wav.scp", lambda cut: cut.recording.sources[0].source),
        ("text", lambda cut: cut.supervisions[0].text),
    ):
        (folder / name).write_text("".join(f"{cut.id} {column(cut)}\n" for cut in cuts))
    return folder


def shar(folder, cuts, **fields):
    folder.mkdir()
    cuts.to_shar(folder, fields=fields, shard_size=3)
    return folder


def test_the_same_cuts_give_the_same_features_however_they_are_held(tmp_path, cuts):
    path = manifest(tmp_path / "cuts.jsonl", cuts.to_dicts())
    archive = shar(tmp_path / "shar", cuts, recording="flac")
    sets = {
        "eager": cuts,
        "lazy": CutSet.from_jsonl_lazy(path),
        "bytes": cuts.map(lambda cut: cut.move_to_memory()),
        "shar": archive,
        "lazy-shar": CutSet.from_shar(in_dir=archive),
        "kaldi": kaldi_directory(tmp_path / "kaldi", cuts),
        "list": [cuts.subset(first=1), manifest(tmp_path / "b.jsonl", list(cuts.to_dicts())[1:])],
    }
    corpus = auto(tmp_path, train=path, val=str(path), test=sets)
    assert list(corpus.tests) == list(sets)
    module = module_of(corpus, tmp_path)
    expected = by_id(module.split_dataloader("val"))
    for name, split in corpus.tests.items():
        assert list(split.ids) == list(corpus.val.ids) == [cut.id for cut in cuts]
        assert list(split.texts) == list(corpus.val.texts)
        np.testing.assert_equal(by_id(module.split_dataloader(name)), expected)
    assert corpus.tests["lazy"].audio[0].fingerprint() == corpus.val.audio[0].fingerprint()


def test_one_set_without_audio_makes_all_use_stored_features(tmp_path, cuts):
    with NumpyFilesWriter(tmp_path / "store") as storage:
        extractor = Fbank(FbankConfig(sampling_rate=RATE, num_filters=23))
        both = CutSet.from_cuts(cut.compute_and_store_features(extractor, storage) for cut in cuts)
    kaldi = kaldi_directory(tmp_path / "kaldi", cuts)
    assert auto(tmp_path, train=both, test=kaldi).train.features is None
    assert auto(tmp_path, train=kaldi, val=both).val.features is None
    assert auto(tmp_path, train=both, test=both.drop_recordings()).train.features is not None
    with pytest.raises(InputError, match=r"has no feats\.scp"):
        auto(tmp_path, train=both.drop_recordings(), test=kaldi)


def test_lazy_operations_draw_the_same_ids_on_every_rank(tmp_path, cuts):
    path = manifest(tmp_path / "cuts.jsonl", cuts.to_dicts())
    lazy = CutSet.from_jsonl_lazy(path).map(lambda cut: cut.pad(duration=1)).shuffle()
    first, second = (list(auto(tmp_path, train=lazy).train.ids) for _ in range(2))
    assert first == second and set(first).isdisjoint(cuts.ids)
    assert cuts[0].pad(duration=1).id not in {*first, cuts[0].pad(duration=1).id}


def test_a_cutset_that_fails_or_never_ends_is_refused(tmp_path, cuts):
    for endless in (cuts.repeat(), cuts + cuts.repeat().filter(bool), CutSet.infinite_mux(cuts)):
        with pytest.raises(InputError, match=r"data\.train: this CutSet never ends"):
            auto(tmp_path, train=endless)
    path = manifest(tmp_path / "cuts.jsonl", [*cuts.to_dicts(), {"type": "MonoCut"}])
    with pytest.raises(InputError, match=r"data\.train:5: Lhotse cannot give"):
        auto(tmp_path, train=CutSet.from_jsonl_lazy(path))


def test_a_broken_shar_folder_names_its_file(tmp_path, cuts):
    folder = shar(tmp_path / "shar", cuts, recording="wav")
    first, second = sorted(folder.glob("*.tar"))
    data = first.read_bytes()
    for content, message in (
        (data[: len(data) // 3], r"recording\.000000\.tar: not a whole"),
        (second.read_bytes(), r"cuts\.000000\.jsonl\.gz:1: u00 is not in"),
    ):
        first.write_bytes(content)
        with pytest.raises(InputError, match=message):
            auto(tmp_path, train=folder)
    first.unlink()
    with pytest.raises(InputError, match=r"jsonl\.gz:1: its audio is in a Shar archive"):
        auto(tmp_path, train=folder)


def test_a_registered_corpus_takes_its_settings_from_the_command_line(tmp_path, cuts, monkeypatch):
    monkeypatch.setattr(CORPORA, "entries", dict(CORPORA.entries))

    def load(*overrides):
        settings = compose("train", ["data=auto", "data.kind=mine", *overrides])
        return load_corpus(settings["data"], cache_dir=tmp_path)

    def mine(size):
        return {"train": cuts.subset(first=size), "test": {"all": cuts}}

    with pytest.raises(InputError, match="register_corpus"):
        load()
    register_corpus("mine", mine)
    sizes = {name: len(split) for name, split in load("data.size=3").splits().items()}
    assert sizes == {"train": 2, "val": 1, "all": 4}
    with pytest.raises(InputError, match=r"'sise'.*It takes data\.size"):
        load("data.size=3", "data.sise=3")
    with pytest.raises(InputError, match="already"):
        register_corpus("kaldi", mine)
    for kind, result, message in (("a", cuts, "Return a mapping"), ("b", {"dev": cuts}, "dev")):
        register_corpus(kind, lambda result=result: result)
        with pytest.raises(InputError, match=message):
            load(f"data.kind={kind}")
