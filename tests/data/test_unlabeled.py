"""Reading `data.unlabeled`, cutting it, and batching it beside the transcribed utterances."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from lfmmi.audio.reading import AudioFile, AudioPipe
from lfmmi.audio.recording import Recording
from lfmmi.data import SpeechDataModule
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.overlaps import overlaps
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.runs import epochs
from tests.data.makers import RATE, cut, manifest, many_cuts, noise

NOT_TEXT = b"\xff\x00\xfe SECRET"  # Any reader that opened it would refuse it.


def kaldi(folder, first, second):
    (folder / "wav.scp").write_text(f"a {first}\nb {second}\n")
    (folder / "text").write_bytes(NOT_TEXT)
    return folder


def recordings(folder, first, second):
    for path in (first, second):
        path.rename(folder / path.name)
    (folder / f"{first.stem}.txt").write_bytes(NOT_TEXT)
    return folder


def librispeech(folder, first, second):
    (chapter := folder / "1/2").mkdir(parents=True)
    for number, path in enumerate((first, second)):
        soundfile.write(chapter / f"1-2-{number}.flac", *soundfile.read(path))
    (chapter / "1-2.trans.txt").write_bytes(NOT_TEXT)
    return folder


def nemo(folder, first, second):
    lines = [
        {"audio_filepath": str(first), "text": "SECRET"},
        {"audio_filepath": str(second), "text_filepath": "missing.txt"},
    ]
    return manifest(folder / "nemo.jsonl", lines)


def common_voice(folder, first, second):
    (folder / "other.tsv").write_text(f"path\tsentence\n{first}\tSECRET\n{second}\t\n")
    return folder / "other.tsv"


def cuts(folder, first, second):
    entries = [cut(first.parent, path.stem, "SECRET", seconds(path)) for path in (first, second)]
    return manifest(folder / "cuts.jsonl", [entries[0], entries[1] | {"supervisions": []}])


def lhotse_recordings(folder, first, second):
    entries = [cut(first.parent, path.stem, None, seconds(path)) for path in (first, second)]
    manifest(folder / "supervisions.jsonl", entries[0]["supervisions"])
    manifest(folder / "recordings.jsonl", [entry["recording"] for entry in entries])
    return folder


KINDS = [kaldi, recordings, librispeech, nemo, common_voice, cuts, lhotse_recordings]


def seconds(path):
    return soundfile.info(path).duration


def wav(path, samples):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, RATE, "PCM_16")
    return path


def data_of(folder, unlabeled, train=None, **settings):
    train = train or manifest(folder / "train.jsonl", many_cuts(folder, 4))
    settings = {"val_fraction": 0, "augment": {"speeds": [1.0]}, **settings}
    data = SpeechDataModule.from_data(
        train, unlabeled=unlabeled, cache_dir=folder / "cache", **settings
    )
    lang = Lang.build(["ab ba"], mmi=False)
    data.bind(replace(ModelInputs(data.features), lang=lang, supervision="targets"))
    return data


def clips(folder, count):
    for number in range(count):
        wav(folder / f"clips/u{number:02d}.wav", noise(0.8, seed=number))
    return folder / "clips"


def talk():
    """Five turns of six seconds, each with a second of silence after it."""
    syllables = np.concatenate([noise(0.25, seed=n) for n in range(120)])
    silence = np.zeros(RATE, np.float32)
    return np.concatenate([part for turn in np.split(syllables, 5) for part in (turn, silence)])


def epoch(data):
    return [pair for b in data.train_dataloader() for pair in zip(b.ids, b.texts, strict=True)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_set_gives_all_of_its_audio_and_none_of_its_text(kind, tmp_path):
    audio = [wav(tmp_path / f"wav/{n}.wav", noise(n / 2)) for n in (1, 2)]
    (tmp_path / "set").mkdir()
    corpus = data_of(tmp_path, kind(tmp_path / "set", *audio)).corpus
    assert list(corpus.unlabeled.texts) == ["", ""]
    assert [len(audio.load()[0]) for audio in corpus.unlabeled.audio] == [RATE // 2, RATE]
    assert list(corpus.splits()) == ["train"] and len(corpus.train) == 4
    cached = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert not any(b"SECRET" in path.read_bytes() for path in cached)


def test_a_part_of_librispeech_is_given_by_its_name(tmp_path):
    for part in ("train-clean-5", "train-clean-100"):
        librispeech(tmp_path / part, *[wav(tmp_path / f"{n}.wav", noise(n)) for n in (1, 2)])
    (tmp_path / "train-clean-5/1/2/1-2.trans.txt").write_text("1-2-0 A\n1-2-1 B\n")
    options = {"kind": "librispeech", "root": tmp_path, "train": "train-clean-5", "test": None}
    corpus = load_corpus(options | {"unlabeled": ["train-clean-100"]}, cache_dir=tmp_path)
    assert [audio.path.split("/")[-4] for audio in corpus.unlabeled.audio] == [
        "train-clean-100"
    ] * 2


@pytest.mark.parametrize("kind", ["folder", "segments", "lhotse"])
def test_a_long_recording_is_cut_where_transcribe_cuts_it(kind, tmp_path):
    samples = talk()
    place = wav(tmp_path / "long/talk.wav", samples).parent
    if kind == "segments":
        (place / "wav.scp").write_text(f"tape {place}/talk.wav\n")
        (place / "segments").write_text("talk tape 7 35\n")
        samples = samples[7 * RATE :]
    elif kind == "lhotse":
        entry = cut(place, "talk", None, 35)
        wav(place / "talk.wav", samples)
        place = manifest(place / "cuts.jsonl", [entry | {"supervisions": []}])
    pieces = data_of(tmp_path, place).unlabeled_pieces
    expected = [piece for _, piece in Recording(samples, RATE).pieces()]
    assert len(expected) >= 4 and pieces.ids[0] == "talk-0000000-0000600"
    for audio, piece in zip(pieces.audio, expected, strict=True):
        np.testing.assert_array_equal(audio.load()[0], piece)


def test_a_partly_transcribed_folder_serves_as_both_sets(tmp_path):
    folder = clips(tmp_path, 8)
    for number in range(3):
        (folder / f"u{number:02d}.txt").write_text("ab")
    test = wav(tmp_path / "test/copy.wav", noise(0.8, seed=7)).parent
    data = data_of(tmp_path, folder, train=folder, test=test, val_fraction=0.3)
    assert len(data.corpus.val) == 1
    assert list(data.unlabeled_pieces.ids) == ["u03", "u04", "u05", "u06"]
    assert len(epoch(data)) == 2 and not data.skipped("train")


@pytest.mark.parametrize("kind", ["segments", "lhotse"])
def test_the_parts_of_a_recording_that_a_test_set_has_are_left_out(kind, tmp_path):
    (test := tmp_path / "test").mkdir()
    (long := tmp_path / "long").mkdir()
    entry = cut(long, "talk", "ab", 35)
    shutil.copy(wav(long / "talk.wav", talk()), test / "copy.wav")
    if kind == "segments":
        (test / "wav.scp").write_text(f"tape {test}/copy.wav\n")
        (test / "segments").write_text("one tape 10 21.1\n")
    else:
        entry["supervisions"][0] |= {"start": 3, "duration": 11.1}
        test = manifest(test / "cuts.jsonl", [entry | {"start": 7, "duration": 28}])
    starts = [key.split("-")[1] for key in data_of(tmp_path, long, test=test).unlabeled_pieces.ids]
    assert starts == ["0000000", "0002100", "0002800"]


def test_a_file_is_recognised_inside_a_command(tmp_path):
    first, second = sorted(clips(tmp_path, 2).iterdir())
    command = AudioPipe(f"sox '{shutil.copy(first, tmp_path)}' -t wav -")
    files = [AudioFile(str(first)), AudioFile(str(second))]
    assert overlaps(files, [command]).tolist() == [True, False]
    assert overlaps([command], files).tolist() == [True]
    trimmed = AudioPipe(f"{command.command} trim 5 1")
    assert overlaps([command, trimmed], [command]).tolist() == [True, False]


def test_a_copy_that_a_manifest_lists_is_left_out(tmp_path):
    folder = clips(tmp_path, 3)
    line = {
        "audio_filepath": str(shutil.copy(folder / "u01.wav", tmp_path / "copy.wav")),
        "text": "ab",
    }
    data = data_of(tmp_path, folder, test=manifest(tmp_path / "test.jsonl", [line]))
    assert list(data.unlabeled_pieces.ids) == ["u00", "u02"]


def test_the_unlabeled_audio_counts_towards_the_automatic_epochs(tmp_path, monkeypatch):
    data = data_of(tmp_path, clips(tmp_path, 12))
    hours = data.training_frames / 100 / 3600 + 12 * 0.8 / 3600
    monkeypatch.setattr(epochs, "_HOURS", 50 * hours)
    assert epochs.automatic_epochs(data) == pytest.approx(50, abs=2)


def test_only_pieces_with_words_are_trained_on(tmp_path):
    data = data_of(tmp_path, clips(tmp_path, 12))
    transcribed = sorted(epoch(data))
    assert len(transcribed) == 4
    features = set((tmp_path / "cache/features").iterdir())
    data.set_labels(["ba", "", "a b", *[""] * 9])
    added = [("model-labelled/u00", "ba"), ("model-labelled/u02", "a b")]
    assert sorted(epoch(data)) == added + transcribed
    assert list(data.corpus.train.texts) == [text for _, text in transcribed]
    assert set((tmp_path / "cache/features").iterdir()) == features


def test_transcribed_utterances_are_repeated_to_keep_their_share(tmp_path):
    data = data_of(tmp_path, clips(tmp_path, 12), loader={"transcribed_share": 0.5})
    data.set_labels(["ab"] * 12)
    frames = {True: 0, False: 0}
    for batch in data.train_dataloader():
        for key, length in zip(batch.ids, batch.lengths.tolist(), strict=True):
            frames[key.startswith("model-labelled/")] += length
    assert frames[False] == pytest.approx(frames[True], rel=0.05)


def test_only_the_model_labelled_audio_is_masked_more(tmp_path):
    def features(times):
        augment = {"speeds": [1.0], "unlabeled_masking": times}
        data = data_of(tmp_path, tmp_path / "clips", augment=augment)
        data.set_labels(["ab"] * 3)
        batches = data.train_dataloader()
        return {key: row for b in batches for key, row in zip(b.ids, b.features, strict=True)}

    clips(tmp_path, 3)
    once, more = features(1), features(4)
    for key in once:
        assert torch.equal(once[key], more[key]) != key.startswith("model-labelled/")


def test_the_labels_are_restored_with_the_place_in_the_epoch(tmp_path):
    folder, loader = clips(tmp_path, 6), {"batch_size": 2}
    data = data_of(tmp_path, folder, loader=loader)
    data.set_labels(["a", "", "b", "ab", "", "ba"])
    whole = epoch(data)
    data.advance()
    resumed = data_of(tmp_path, folder, train=tmp_path / "train.jsonl", loader=loader)
    resumed.load_state_dict(data.state_dict())
    assert epoch(resumed) == whole[2:]


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros(30 * RATE), "nothing but silence"), (None, "utterance bad: .*bad.wav")],
)
def test_unusable_audio_is_refused(samples, message, tmp_path):
    path = wav(tmp_path / "set/bad.wav", np.zeros(1) if samples is None else samples)
    if samples is None:
        path.write_text("not audio")
    with pytest.raises(InputError, match=message):
        data_of(tmp_path, path.parent).prepare()


def test_a_set_with_nothing_new_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"All of data\.unlabeled is also in"):
        data_of(tmp_path, tmp_path / "train.jsonl").prepare()
