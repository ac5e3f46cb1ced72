"""Every kind of cut that Lhotse makes is read as Lhotse reads it."""

import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from lhotse import (
    AudioSource,
    CutSet,
    Fbank,
    FbankConfig,
    MonoCut,
    MultiCut,
    Recording,
    RecordingSet,
    SupervisionSet,
)
from lhotse import SupervisionSegment as Segment
from lhotse.cut import MixedCut, MixTrack, PaddingCut
from lhotse.features import io as storage

from lfmmi.data.sources.lhotse.manifests import read_manifests
from lfmmi.data.sources.request import Request
from tests.data.makers import RATE, noise

RELEASED = Path(__file__).parents[1] / "fixtures" / "data" / "released"


def make_parts(folder):
    """The cuts that the kinds are made of."""

    def recording(key, seconds, channels=1):
        samples = [noise(seconds, [*key.encode(), channel]) for channel in range(channels)]
        soundfile.write(folder / f"{key}.wav", np.stack(samples, 1), RATE, "PCM_16")
        return Recording.from_file(folder / f"{key}.wav")

    def spoken(recording, *turns):
        segments = [
            Segment(f"{recording.id}{n}", recording.id, *turn, text=f"{recording.id} {n}")
            for n, turn in enumerate(turns)
        ]
        return recording.to_cut().copy(supervisions=segments)

    def stored(cut, writer=storage.NumpyFilesWriter):
        with writer(folder / f"{cut.id}-{writer.name}") as store:
            extractor = Fbank(FbankConfig(sampling_rate=RATE, num_filters=5))
            return cut.compute_and_store_features(extractor, store)

    stereo, three = recording("call", 1, 2), recording("array", 1, 3)
    sources = [
        AudioSource("file", [n], recording(key, 1).sources[0].source) for n, key in enumerate("lr")
    ]
    return SimpleNamespace(
        a=spoken(recording("a", 0.6), (0, 0.6)),
        b=spoken(recording("b", 0.3), (0, 0.3)),
        talk=spoken(recording("talk", 1.5), (0.1, 0.4), (0.8, 0.6)),
        overlap=spoken(recording("overlap", 1.5), (0, 1.2), (0.3, 0.4), (0.9, 0.6)),
        call=spoken(stereo, (0.1, 0.3, 0), (0.5, 0.5, 1)),
        listed=spoken(stereo, (0.1, 0.3, [0]), (0.5, 0.5, [1])),
        both=spoken(stereo, (0, 1, [0, 1])),
        array=spoken(three, (0, 1, [0, 2])),
        apart=spoken(Recording("lr", sources, RATE, RATE, 1.0), (0, 0.5, 1), (0.5, 0.5, [0, 1])),
        noise=recording("noise", 2).to_cut(),
        rir=recording("rir", 0.1),
        rirs=recording("rirs", 0.1, 2),
        stored=stored,
    )


def cuts(*each):
    return CutSet.from_cuts(each)


def mix(*tracks):
    return MixedCut("mix", list(tracks))


AUDIO = {
    "mono": lambda p: p.a,
    "two supervisions": lambda p: p.talk,
    "second channel": lambda p: MonoCut(
        "x", 0, 1, 1, p.call.supervisions[1:], None, p.call.recording
    ),
    "a channel each": lambda p: p.call,
    "a list of one channel each": lambda p: p.listed,
    "both channels": lambda p: p.both,
    "two channels of three": lambda p: p.array,
    "a cut of two channels of three": lambda p: p.array.copy(channel=[0, 2]),
    "a file for each channel": lambda p: p.apart,
    "to_mono": lambda p: cuts(*p.call.to_mono()),
    "multi-channel speed": lambda p: p.listed.perturb_speed(0.9),
    "multi-channel resample": lambda p: p.call.resample(16000),
    "multi-channel pad": lambda p: p.both.pad(duration=1.5, direction="left"),
    "multi-channel trim": lambda p: p.call.trim_to_supervisions(),
    "multi-channel trim, all channels": lambda p: p.call.trim_to_supervisions(
        keep_all_channels=True
    ),
    "pad right": lambda p: p.a.pad(duration=1),
    "pad left": lambda p: p.b.pad(duration=1, direction="left"),
    "pad both": lambda p: p.talk.pad(duration=2.1, direction="both"),
    "pad samples": lambda p: p.a.pad(num_samples=5001),
    "pad, custom": lambda p: p.a.copy(custom={"source": "web", "kwargs": 1}).pad(duration=1),
    "append": lambda p: p.a.append(p.b),
    "append thrice": lambda p: p.b.append(p.talk).append(p.a),
    "append a copy": lambda p: cuts(p.a.append(p.b), p.b.append(p.a).perturb_volume(2)),
    "mix": lambda p: p.a.mix(p.noise, snr=10),
    "mix, offset": lambda p: p.a.mix(p.b, offset_other_by=0.4),
    "mix of mixes": lambda p: p.a.append(p.b).mix(p.noise.pad(duration=2.5), snr=5),
    "mix, noise first": lambda p: mix(MixTrack(p.noise, snr=15), MixTrack(p.a, offset=0.2)),
    "mix, nested": lambda p: mix(MixTrack(p.a), MixTrack(p.b.append(p.talk), offset=0.7)),
    "mix, muted": lambda p: mix(MixTrack(p.a), MixTrack(p.talk, mute=True)),
    "mix, muted reference": lambda p: mix(
        MixTrack(p.a, snr=6), MixTrack(p.talk, mute=True, is_snr_reference=True)
    ),
    "mix, lazy": lambda p: cuts(p.a, p.b).mix(cuts(p.noise), snr=(5, 15), seed=1),
    "mix, speed": lambda p: p.a.mix(p.noise, snr=10).perturb_speed(1.1),
    "mix, resample": lambda p: p.a.append(p.b).resample(16000),
    "mix, truncate": lambda p: p.talk.mix(p.noise, snr=3).truncate(offset=0.7, duration=1),
    "mix, reverb": lambda p: p.a.pad(duration=1).reverb_rir(p.rir),
    "mix, reverb of tracks": lambda p: p.a.append(p.b).reverb_rir(p.rir, mix_first=False),
    "padding alone": lambda p: cuts(p.a, PaddingCut("pad", 1, RATE, 0, num_samples=RATE)),
    "repeat": lambda p: cuts(p.a, p.b).repeat(3),
    "repeat, two supervisions": lambda p: cuts(p.talk).repeat(2),
    "three speeds": lambda p: cuts(p.talk, *(p.talk.perturb_speed(each) for each in (0.9, 1.1))),
    "speed twice": lambda p: p.a.perturb_speed(1.1).perturb_speed(0.95),
    "volume": lambda p: p.talk.perturb_volume(0.5),
    "resample up": lambda p: p.talk.resample(16000),
    "resample down": lambda p: p.a.resample(6000),
    "resample, speed": lambda p: p.talk.resample(16000).perturb_speed(1.1),
    "speed, resample": lambda p: p.a.perturb_speed(0.9).resample(16000),
    "reverb": lambda p: p.talk.reverb_rir(p.rir),
    "reverb, early": lambda p: p.a.reverb_rir(p.rir, early_only=True, normalize_output=False),
    "reverb, two channels": lambda p: p.a.reverb_rir(p.rirs, rir_channels=[0, 1]),
    "clip": lambda p: p.a.clip_amplitude(hard=True, gain_db=6, oversampling=None),
    "truncate": lambda p: p.talk.truncate(offset=0.7, duration=0.75),
    "extend": lambda p: p.talk.truncate(offset=0.8, duration=0.6).extend_by(duration=0.1),
    "windows": lambda p: p.talk.cut_into_windows(0.75),
    "trim": lambda p: p.talk.trim_to_supervisions(),
    "trim, context": lambda p: p.talk.trim_to_supervisions(min_duration=0.7),
    "trim, no overlap": lambda p: p.overlap.trim_to_supervisions(keep_overlapping=False),
    "merge supervisions": lambda p: p.talk.merge_supervisions(),
    "from manifests": lambda p: CutSet.from_manifests(
        RecordingSet([p.call.recording]), SupervisionSet(p.call.supervisions)
    ),
    "in memory": lambda p: p.talk.move_to_memory(),
    "in memory, mixed": lambda p: p.a.mix(p.noise, snr=10).move_to_memory(),
    "in memory, reverb": lambda p: p.a.reverb_rir(p.rir.move_to_memory()),
}
FEATURES = {
    **{
        writer.name: lambda p, writer=writer: p.stored(p.talk, writer)
        for writer in (
            *(storage.LilcomChunkyWriter, storage.LilcomFilesWriter, storage.NumpyFilesWriter),
            *(storage.LilcomHdf5Writer, storage.ChunkedLilcomHdf5Writer, storage.NumpyHdf5Writer),
        )
    },
    "features alone": lambda p: p.stored(p.a).drop_recording(),
    "features, pad": lambda p: p.stored(p.b).pad(duration=1, direction="left"),
    "features, mix": lambda p: p.stored(p.a).mix(p.stored(p.noise), snr=10),
    "features, trim": lambda p: p.stored(p.talk).trim_to_supervisions(),
    "features in memory": lambda p: p.stored(p.talk).move_to_memory(),
}
SHAR = {
    "shar, wav": ({"recording": "wav"}, lambda p: cuts(p.a, p.b, p.talk)),
    "shar, flac": ({"recording": "flac"}, lambda p: cuts(p.call, p.b.perturb_speed(1.1))),
    "shar, trimmed": ({"recording": "flac"}, lambda p: p.talk.trim_to_supervisions()),
    "shar, lilcom": ({"features": "lilcom"}, lambda p: cuts(p.stored(p.talk).drop_recording())),
    "shar, numpy": ({"recording": "wav", "features": "numpy"}, lambda p: cuts(p.stored(p.a))),
}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return make_parts(tmp_path_factory.mktemp("parts"))


def read(value, folder):
    return read_manifests("train", value, Request(folder))


def as_cutset(made):
    return made.to_eager() if isinstance(made, CutSet) else cuts(made)


def lhotses(whole, said, stored):
    part = whole
    if said.duration < whole.duration:
        part = whole.truncate(offset=said.start, duration=said.duration)
    if stored:
        return part.load_features()
    if isinstance(whole, MixedCut) and whole.transforms:
        return whole.load_audio()[0, round(said.start * RATE) : round(said.end * RATE)]
    channels = {"channel": said.channel} if isinstance(part, MultiCut) else {}
    return part.load_audio(**channels).mean(0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [*AUDIO, *FEATURES, *SHAR])
def test_a_cut_gives_what_lhotse_loads(kind, parts, tmp_path, monkeypatch):
    if "hdf5" in kind:
        pytest.importorskip("h5py")
    if kind in SHAR:
        fields, make = SHAR[kind]
        make(parts).to_shar(tmp_path, fields, shard_size=2)
        made, forms = CutSet.from_shar(in_dir=tmp_path).to_eager(), [tmp_path]
    else:
        made, forms = as_cutset((AUDIO | FEATURES)[kind](parts)), []
        if "in memory" not in kind:
            made.to_file(tmp_path / "cuts.jsonl.gz")
            forms = [tmp_path / "cuts.jsonl.gz"]
    stored = made[0].has_features
    splits = [read(form, tmp_path) for form in (made, *forms)]
    found = [
        list(split.features) if stored else [audio.load()[0] for audio in split.audio]
        for split in splits
    ]
    # Lhotse then takes its own resampler, which needs no torchaudio, and not SciPy's.
    monkeypatch.setattr("lhotse.augmentation.torchaudio.is_torchaudio_available", lambda: True)
    utterances = [(whole, said) for whole in made for said in whole.supervisions]
    expected = [lhotses(whole, said, stored) for whole, said in utterances]
    for split, arrays in zip(splits, found, strict=True):
        assert list(split.texts) == [said.text for _, said in utterances] != []
        assert list(split.ids) == list(splits[0].ids) and len(set(split.ids)) == len(split)
        for ours, theirs in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6 * np.abs(theirs).max())
        if not stored:
            assert split.audio[0].load()[1] == made[0].sampling_rate


@pytest.mark.parametrize("times", [1, 2])
def test_a_supervision_that_overlapping_cuts_share_is_used_once(parts, tmp_path, times, caplog):
    trimmed = parts.overlap.trim_to_supervisions().to_eager()
    with caplog.at_level(logging.INFO, "lfmmi"):
        split = read(trimmed.repeat(times), tmp_path)
    assert not split.skipped and "used once" in caplog.text
    assert sorted(split.texts) == sorted(times * [s.text for s in parts.overlap.supervisions])
    for text, audio in zip(split.texts, split.audio, strict=True):
        said = parts.overlap.supervisions[int(text[-1])]
        np.testing.assert_array_equal(audio.load()[0], lhotses(parts.overlap, said, False))


@pytest.mark.parametrize("factor", [0.8, 1.1, 2])
def test_tempo_changes_the_timing_and_not_the_pitch(tmp_path, factor):
    """Lhotse's own needs a part of torchaudio that has been removed."""
    time = np.arange(RATE) / RATE
    samples = 0.5 * np.sin(2 * np.pi * np.where(time < 0.5, 130, 470) * time)
    soundfile.write(tmp_path / "tones.wav", samples, RATE)
    cut = Recording.from_file(tmp_path / "tones.wav").to_cut().fill_supervision()
    cut.supervisions[0].text = "a"
    found, _ = read(cuts(cut.perturb_tempo(factor)), tmp_path).audio[0].load()
    assert len(found) == round(RATE / factor)
    for half, pitch in zip(np.array_split(found, 2), (130, 470), strict=True):
        assert np.abs(np.fft.rfft(half, RATE)).argmax() == pytest.approx(pitch, abs=3)
        assert half.std() == pytest.approx(samples.std(), rel=0.05)


def test_a_simulated_room_is_the_same_at_every_load(parts, tmp_path):
    (audio,) = read(cuts(parts.a.reverb_rir()), tmp_path).audio
    dry, wet = parts.a.load_audio()[0], audio.load()[0]
    np.testing.assert_array_equal(wet, audio.load()[0])
    assert wet.std() == pytest.approx(dry.std(), rel=0.01)
    assert 0.3 < np.corrcoef(dry, wet)[0, 1] < 0.99


def test_utterances_keep_the_ids_and_order_that_a_stopped_run_of_the_first_release_had(tmp_path):
    split = read([RELEASED / "cuts.jsonl.gz", RELEASED / "pairs.jsonl.gz"], tmp_path)
    rows = zip(split.ids, split.speakers, split.texts, strict=True)
    assert list(map(" ".join, rows)) == (RELEASED / "utterances.txt").read_text().splitlines()
