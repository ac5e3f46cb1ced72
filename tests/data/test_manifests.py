import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from lhotse import CutSet, Fbank, FbankConfig, Recording, RecordingSet, SupervisionSet
from lhotse import SupervisionSegment as Segment
from lhotse.features.io import (
    LilcomChunkyWriter,
    LilcomHdf5Writer,
    NumpyFilesWriter,
    close_cached_file_handles,
)

from lfmmi.data.sources.lhotse.manifests import read_manifests
from lfmmi.data.sources.load import load_corpus
from lfmmi.data.sources.request import Request
from lfmmi.errors import InputError
from tests.data.makers import RATE, corpus_of, cut, damaged, manifest, module_of, noise


def read(value, **options):
    return read_manifests("train", value, Request(Path("unused")), **options)


def table(split):
    return {
        key: (text, speaker, audio.load()[0].tobytes())
        for key, text, speaker, audio in zip(
            split.ids, split.texts, split.speakers, split.audio, strict=True
        )
    }


@pytest.fixture
def cuts(tmp_path):
    return CutSet.from_dicts([cut(tmp_path, "a", "one two"), cut(tmp_path, "b", "three", 0.3)])


@pytest.fixture
def call(tmp_path):
    """A recording of two channels with a turn on each, and its samples."""
    samples = np.stack([noise(1, 1), noise(1, 2)])
    soundfile.write(tmp_path / "call.wav", samples.T, RATE, "PCM_16")
    turns = [
        Segment("first", "call", 0.1, 0.3, channel=0, text="hello  there", speaker="ann"),
        Segment("second", "call", 0.5, 0.5, channel=1, text="", speaker="bob"),
    ]
    recordings = RecordingSet.from_recordings([Recording.from_file(tmp_path / "call.wav")])
    expected = {
        "first": ("hello there", "ann", samples[0, 800:3200].tobytes()),
        "second": ("", "bob", samples[1, 4000:].tobytes()),
    }
    return recordings, SupervisionSet.from_segments(turns), expected


def test_recordings_and_supervisions_are_read_however_they_are_named(tmp_path, call):
    recordings, supervisions, expected = call
    first, second = tmp_path / "recordings.jsonl.gz", tmp_path / "supervisions.jsonl.gz"
    recordings.to_file(first)
    supervisions.to_file(second)
    joined = CutSet.from_manifests(recordings, supervisions)
    for value in (tmp_path, first, second, [second, first], joined):
        assert table(read(value)) == expected


@pytest.mark.parametrize("name", ["c.jsonl", "c.jsonl.gz", "c.json", "c.json.gz", "c.yaml"])
def test_every_form_of_manifest_is_read(tmp_path, cuts, name):
    cuts.to_file(tmp_path / name)
    expected = {c.id: (c.supervisions[0].text, c.id, c.load_audio()[0].tobytes()) for c in cuts}
    assert table(read(tmp_path / name)) == expected


@pytest.mark.parametrize("writer", [LilcomChunkyWriter, NumpyFilesWriter, LilcomHdf5Writer])
def test_stored_features_are_used_without_the_audio(tmp_path, cuts, writer):
    if writer is LilcomHdf5Writer:
        pytest.importorskip("h5py")
    extractor = Fbank(FbankConfig(sampling_rate=RATE, num_filters=23))
    with writer(tmp_path / "store") as storage:
        stored = [each.compute_and_store_features(extractor, storage) for each in cuts]
    entries = [each.to_dict() for each in stored]
    assert module_of(corpus_of(tmp_path, entries), tmp_path).features.kind == "fbank"
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    module = module_of(corpus_of(tmp_path, entries), tmp_path)
    assert (module.features.kind, module.features.dims) == ("stored", 23)
    (batch,) = module.split_dataloader("train")
    expected = stored[0].load_features()
    np.testing.assert_allclose(batch.features[0], expected - expected.mean(0), atol=1e-5)
    close_cached_file_handles()
    for path in [*tmp_path.glob("store.*"), *tmp_path.glob("store/*/*")]:
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match=r"train\.jsonl:1: utterance a: .*store"):
        module.corpus.train.features[0]


@pytest.mark.parametrize(
    "change", [lambda cuts: cuts, lambda cuts: cuts.perturb_volume(1).pad(duration=1)]
)
def test_a_pipe_runs_only_when_allowed_and_must_succeed(tmp_path, change):
    entry, marker = cut(tmp_path, "a", "one"), tmp_path / "ran"
    source = entry["recording"]["sources"][0]
    expected = soundfile.read(source["source"], dtype="float32")[0]
    source.update(type="command", source=f"touch '{marker}'; cat '{source['source']}'")

    def entries():
        return change(CutSet.from_dicts([json.loads(json.dumps(entry))]))

    with pytest.raises(InputError, match=r"data\.allow_pipes=true"):
        read(entries())
    assert not marker.exists()
    np.testing.assert_array_equal(read(entries(), allow_pipes=True).audio[0].load()[0], expected)
    source["source"] += "; exit 2"
    with pytest.raises(InputError, match="status 2"):
        read(entries(), allow_pipes=True).audio[0].load()


def stored_as(kind, path):
    shape = {"num_frames": 50, "num_features": 3, "frame_shift": 0.01, "sampling_rate": RATE}
    place = {"storage_type": kind, "storage_path": path, "storage_key": "a"}
    return {"type": "fbank", "start": 0, "duration": 0.5, **shape, **place}


def hiding_places(plain, recording):
    """Cuts that load `recording`, at every depth that Lhotse has."""

    def mixed(cut, **more):
        tracks = [{"cut": each, "type": each["type"]} for each in (plain, cut)]
        return {"id": "m", "type": "MixedCut", "tracks": tracks, **more}

    other = plain | {"recording": recording, "supervisions": []}
    for rir in (recording, other):
        reverb = [{"name": "ReverbWithImpulseResponse", "kwargs": {"rir": rir}}]
        yield plain | {"recording": plain["recording"] | {"transforms": reverb}}
        yield mixed(plain | {"supervisions": []}, transforms=reverb)
    yield mixed(other)
    yield mixed(mixed(other) | {"tracks": mixed(other)["tracks"][1:]})
    yield mixed(plain | {"supervisions": []}, snr_reference={"cut": other, "type": "MonoCut"})


@pytest.mark.parametrize(("kind", "prefix"), [("command", ""), ("url", "pipe:"), ("file", "pipe:")])
def test_no_part_of_a_cut_runs_a_command_unasked(tmp_path, kind, prefix):
    plain, marker = cut(tmp_path, "a", "one"), tmp_path / "ran"
    source = {"type": kind, "channels": [0], "source": f"{prefix}touch {marker}"}
    recording = plain["recording"] | {"sources": [source]}
    message = r"cannot be read" if kind == "file" else r"c\.jsonl:1: .*(allow_pipes|not read)"
    for entry in hiding_places(plain, recording):
        with pytest.raises(InputError, match=message):
            read(manifest(tmp_path / "c.jsonl", [entry])).audio[0].load()
    # Custom fields are not read at all.
    custom = plain | {"custom": {"clean": recording}}
    padded = CutSet.from_dicts([custom]).pad(duration=1)
    assert table(read(manifest(tmp_path / "c.jsonl", padded.to_dicts())))
    with pytest.raises(InputError, match="pipe:touch"):
        read(f"pipe:touch {marker}")
    assert not marker.exists()


@pytest.mark.parametrize("kind", ["lilcom_url", "kaldiio", "memory_raw", "shar", "lilcom_files"])
def test_no_storage_type_runs_a_command(tmp_path, kind):
    marker = tmp_path / "ran"
    entry = cut(tmp_path, "a", "one") | {"features": stored_as(kind, f"pipe:touch {marker} |")}
    path = manifest(tmp_path / "c.jsonl", [entry])
    assert table(read(path)), "features that are not used are no obstacle"
    for each in (entry, {key: entry[key] for key in entry if key != "recording"}):
        with pytest.raises(InputError, match=r"c\.jsonl:1: "):
            read(manifest(path, [each])).features[0]
    assert not marker.exists()


def test_pickled_features_are_only_ever_an_array(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    features = stored_as("memory_raw", "") | {"storage_key": pickle.dumps(Touch())}
    entry = cut(tmp_path, "a", "one") | {"features": features}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump([entry]))
    for value in (tmp_path / "c.yaml", CutSet.from_dicts([entry])):
        with pytest.raises(InputError, match=r"c\.yaml: entry 1|data\.train:1"):
            read(value).features[0]
    assert not (tmp_path / "ran").exists()


def test_untidy_lines_and_relative_paths_give_the_same_split(tmp_path):
    (tmp_path / "café wav").mkdir()
    (tmp_path / "lists").mkdir()
    entries = [cut(tmp_path / "café wav", key, "one") for key in "ab"]
    expected = table(read(manifest(tmp_path / "clean.jsonl", entries)))
    lines = [json.dumps(entry).replace(f"{tmp_path}/", "") for entry in reversed(entries)]
    path = tmp_path / "lists" / "cuts.jsonl"
    path.write_bytes(("\ufeff" + " \t\r\n\r\n".join(lines)).encode())
    assert table(read(path)) == expected


def test_duplicates_are_errors_and_halves_of_a_pair_are_counted(tmp_path):
    entries = [cut(tmp_path, key, "one") for key in "aba"]
    with pytest.raises(InputError, match=r"c\.jsonl:3: duplicate id a, first at .*c\.jsonl:1"):
        read(manifest(tmp_path / "c.jsonl", entries))
    spoken = entries[0]["supervisions"][0]
    halves = [
        *(entry["recording"] for entry in entries[:2]),
        spoken,
        spoken | {"id": "lost", "recording_id": "z"},
        spoken | {"id": "late", "duration": 9},
        spoken | {"id": "mute", "text": None},
    ]
    split = read(manifest(tmp_path / "c.jsonl", halves))
    assert list(split.ids) == ["a"]
    found = {skip.id: skip.where[-1] for skip in split.skipped}
    assert found == {"b": "2", "lost": "4", "late": "5", "mute": "6"}


def test_a_manifest_that_no_longer_fits_its_audio_is_refused(tmp_path):
    entry = cut(tmp_path, "a", "one")
    soundfile.write(tmp_path / "a.wav", noise(2), RATE)
    with pytest.raises(InputError, match=r"a\.wav: its length is not what the manifest says"):
        read(manifest(tmp_path / "c.jsonl", [entry])).audio[0].load()


def test_named_test_sets_load_without_the_training_set(tmp_path):
    path = manifest(tmp_path / "c.jsonl", [cut(tmp_path, "a", "One, [noise] two!")])
    options = {"kind": "lhotse", "train": "gone", "test": {"x": path, "y": path}}
    corpus = load_corpus(options | {"normalize_text": True}, cache_dir=tmp_path, splits=["test"])
    assert {name: s.texts[0] for name, s in corpus.splits().items()} == dict.fromkeys(
        "xy", "one two"
    )


def survives(path):
    """Whether the manifest and all its audio load. Anything but an InputError fails the test."""
    try:
        for audio in read(path).audio or ():
            audio.fingerprint()
            assert len(audio.load()[0]) < 1e6
    except InputError:
        return False
    return True


@pytest.mark.parametrize("name", ["c.jsonl", "c.jsonl.gz", "c.json.gz"])
def test_damaged_manifests_are_read_or_refused(tmp_path, cuts, name):
    path, random = tmp_path / name, np.random.default_rng(0)
    entries = [cuts[0].to_dict(), cuts[1].perturb_speed(1.1).pad(duration=0.5).to_dict()]
    text = "\n".join(map(json.dumps, entries)) if "jsonl" in name else json.dumps(entries)
    data = gzip.compress(text.encode(), mtime=0) if name.endswith("gz") else text.encode()
    outcomes = set()
    for _ in range(200):
        path.write_bytes(damaged(data, random))
        outcomes.add(survives(path))
    assert outcomes == {True, False}


@pytest.mark.slow
def test_any_field_may_hold_anything(tmp_path, cuts):
    def variants(value):
        yield from (None, -1, 1e30, 10**6, float("nan"), "x\0", [], {}, [[1]], True)
        if isinstance(value, dict):
            for key, child in value.items():
                yield {other: each for other, each in value.items() if other != key}
                yield from (value | {key: each} for each in variants(child))
        elif isinstance(value, list):
            for n, child in enumerate(value):
                yield from ([*value[:n], each, *value[n + 1 :]] for each in variants(child))

    entries = [cuts[0].to_dict(), cuts[1].perturb_speed(1.1).pad(duration=0.5).to_dict()]
    path = tmp_path / "c.jsonl"
    outcomes = [survives(manifest(path, [each])) for entry in entries for each in variants(entry)]
    assert set(outcomes) == {True, False}


def test_ids_become_keys_that_kaldis_formats_can_hold(tmp_path, caplog):
    entries = [cut(tmp_path, key, "one") for key in ("my take é", "tab\there", "plain")]
    split = read(manifest(tmp_path / "a.jsonl", entries))
    assert list(split.ids) == ["my_take_é", "tab_here", "plain"]
    assert "2 ids hold spaces" in caplog.text and len(split.audio[0].load()[0]) == RATE // 2
    with pytest.raises(InputError, match=r"b\.jsonl:4: duplicate id tab_here"):
        read(manifest(tmp_path / "b.jsonl", [*entries, cut(tmp_path, "tab_here", "two")]))
    with pytest.raises(InputError, match=r"c\.jsonl:1: .*id is empty"):
        read(manifest(tmp_path / "c.jsonl", [entries[0] | {"id": ""}]))
