"""A split's fingerprint follows its content, and neither its paths nor its times."""

from dataclasses import replace
from hashlib import sha256
from unittest import mock

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Fbank, FbankConfig
from lhotse.features.io import NumpyFilesWriter

from lfmmi.audio.features import FeatureConfig
from lfmmi.data import SpeechDataModule, fingerprint
from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.files.matrix import matrix_writer
from tests.data.makers import RATE, cut, manifest

TEXTS = {"a": "one", "b": "two three"}
KINDS = ["folder", "kaldi", "pipe", "feats.scp", "cuts", "stored cuts", "shar"]


def write_corpus(root, kind, texts=TEXTS, change_a_sample=False):
    """Returns the `data.*` settings. The files name one another by absolute paths."""
    root.mkdir(exist_ok=True)
    cuts = [cut(root, key, text) for key, text in texts.items()]
    if change_a_sample:
        samples, _ = soundfile.read(root / "b.wav")
        samples[len(samples) // 2] += 0.1
        soundfile.write(root / "b.wav", samples, RATE, "PCM_16")
    if kind == "folder":
        for key, text in texts.items():
            (root / f"{key}.txt").write_text(text)
        return {"kind": "folder", "test": root}
    if kind in ("kaldi", "pipe", "feats.scp"):
        (root / "text").write_text("".join(f"{key} {text}\n" for key, text in texts.items()))
        if kind == "feats.scp":
            with matrix_writer(root / "feats.ark", root / "feats.scp") as write:
                for key in texts:
                    write(key, soundfile.read(root / f"{key}.wav")[0].reshape(-1, 40))
        else:
            line = "{} cat {} |\n" if kind == "pipe" else "{} {}\n"
            lines = [line.format(key, root / f"{key}.wav") for key in texts]
            (root / "wav.scp").write_text("".join(lines))
        return {"kind": "kaldi", "test": root, "allow_pipes": True}
    path = manifest(root / "cuts.jsonl", cuts)
    if kind == "shar":
        (root / "shar").mkdir(exist_ok=True)
        CutSet.from_file(path).to_shar(root / "shar", {"recording": "wav"})
        path = root / "shar"
    elif kind == "stored cuts":
        extractor = Fbank(FbankConfig(sampling_rate=RATE, num_filters=5))
        with NumpyFilesWriter(root / "features") as writer:
            stored = [
                one.compute_and_store_features(extractor, writer) for one in CutSet.from_file(path)
            ]
        manifest(path, [one.drop_recording().to_dict() for one in stored])
    return {"kind": "lhotse", "test": path}


def fingerprint_of(options, cache_dir, split="test", features="auto"):
    inputs = ModelInputs(FeatureConfig(features))
    data = SpeechDataModule.from_options(options, [split], inputs, cache_dir=cache_dir)
    return data.fingerprints()[split]


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_change_of_content_changes_it(tmp_path, kind):
    def found(folder="here", **changes):
        return fingerprint_of(write_corpus(tmp_path / folder, kind, **changes), tmp_path / "cache")

    original = found()
    assert found("elsewhere") == original
    assert found("reordered", texts=dict(reversed(TEXTS.items()))) == original
    # In the same place, so that the cached hashes have to be seen to be stale.
    changed = [
        found(change_a_sample=True),
        found(texts=TEXTS | {"b": "two"}),
        found(texts=TEXTS | {"c": "four"}),
    ]
    assert len({original, *changed}) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_restart_reads_no_speech(tmp_path, kind):
    options = write_corpus(tmp_path / "corpus", kind)
    first = fingerprint_of(options, tmp_path / "cache")
    with mock.patch.object(fingerprint, "_hash_utterance", side_effect=AssertionError):
        assert fingerprint_of(options, tmp_path / "cache") == first


def test_a_recording_is_read_once_for_all_its_segments(tmp_path):
    cut(tmp_path, "long", "")
    (tmp_path / "wav.scp").write_text("long long.wav\n")
    (tmp_path / "text").write_text("u one\nv two\n")
    options, found = {"kind": "kaldi", "test": tmp_path}, set()
    with mock.patch.object(fingerprint, "opened", wraps=fingerprint.opened) as opened:
        for middle in (0.2, 0.3):
            (tmp_path / "segments").write_text(f"u long 0 {middle}\nv long {middle} 0.5\n")
            found.add(fingerprint_of(options, tmp_path / "cache"))
    assert len(found) == 2 and opened.call_count == 1


def test_the_value_that_runs_have_stored_does_not_change(tmp_path):
    (tmp_path / "u.wav").write_bytes(b"any bytes")
    (tmp_path / "u.txt").write_text("one two")
    audio = f"{sha256(b'any bytes').hexdigest()} 0.0 None None"
    utterance = sha256(b"u\none two\n" + sha256(audio.encode()).digest()[:16]).digest()[:16]
    found = fingerprint_of({"kind": "folder", "test": tmp_path}, tmp_path / ".cache")
    assert found == sha256(utterance).hexdigest()[:32]


def test_imported_numerators_are_part_of_it(shared, tmp_path):
    experiment = shared / "kaldi_exp"
    options = {
        "kind": "kaldi",
        "train": experiment / "data/train",
        "val_fraction": 0,
        "numerators": experiment / "exp/e2e/num.scp",
        "denominator": experiment / "exp/e2e/den.fst",
    }
    lines = [line.split() for line in options["numerators"].read_text().splitlines()]
    found = []
    for order in (lines, lines[::-1]):
        pairs = zip(lines, order, strict=True)
        scp = "".join(f"{key} {experiment / place}\n" for (key, _), (_, place) in pairs)
        (tmp_path / "num.scp").write_text(scp)
        changed = options | {"numerators": tmp_path / "num.scp"}
        found.append(fingerprint_of(changed, tmp_path, "train"))
    assert found[0] == fingerprint_of(options, tmp_path, "train") != found[1]


def test_text_and_matrices_in_memory_have_one_too(tmp_path):
    text = Split("train", ["u"], ["one"], ["u"])
    ones = replace(text, features=[np.ones((3, 2), "f4")], num_frames=np.array([3]))
    splits = [text, replace(text, texts=["two"]), ones, replace(ones, features=[np.eye(3, 2)])]
    found = [SpeechDataModule(Corpus(split), cache_dir=tmp_path).fingerprints() for split in splits]
    assert len({hashes["train"] for hashes in found}) == 4


def test_the_speakers_of_stored_features_count(tmp_path):
    options = write_corpus(tmp_path / "data", "feats.scp")
    found = set()
    for speakers in ("a ann\nb ann\n", "a ann\nb bob\n"):
        (tmp_path / "data/utt2spk").write_text(speakers)
        found.add(fingerprint_of(options, tmp_path / "cache"))
    assert len(found) == 2
