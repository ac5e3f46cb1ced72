import pickle
import random
import shutil

import numpy as np
import pytest

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.corpus import Problems
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.data.inputs.feature_defaults import resolve_features
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.files.matrix import read_matrices
from tests.files.damage import assert_survives_damage


@pytest.fixture
def copy(shared, tmp_path):
    """Copies a data directory to where its relative paths still lead to the archives."""
    root = tmp_path / "my é exp"
    root.mkdir()
    for name in ("feats", "wav"):
        (root / name).symlink_to(shared / "kaldi_exp" / name)

    def copied(name, *only):
        (root / name).mkdir()
        for path in (shared / "kaldi_exp/data" / name).iterdir():
            if path.name in only or not only:
                shutil.copyfile(path, root / name / path.name)
        return root / name

    return copied


def load(directory, problems=None, features=None, **options):
    options = {"kind": "kaldi", "test": directory, **options}
    kind = features or ("stored" if (directory / "feats.scp").exists() else "auto")
    corpus = load_corpus(
        options, cache_dir=directory, splits=["test"], feature_kind=kind, problems=problems
    )
    return corpus.tests.get("test")


def edit(path, change):
    path.write_text("".join(f"{line}\n" for line in change(path.read_text().splitlines())))


def summary(directory):
    split, heard = (
        pickle.loads(pickle.dumps(load(directory, features=kind))) for kind in ("stored", "fbank")
    )
    sums = [float(matrix.sum()) for matrix in split.features]
    files = [audio.path for audio in heard.audio]
    return [*map(list, (split.ids, split.texts, split.speakers, split.num_frames)), sums, files]


@pytest.mark.parametrize(("cmvn", "norm_vars"), [("mean", "false"), ("mean_variance", "true")])
def test_cmvn_is_kaldis(shared, cmvn, norm_vars):
    split = load(shared / "kaldi_exp/data/test", cmvn=cmvn)
    expected = read_matrices(shared / f"kaldi_exp/expected/test_cmvn_norm_vars_{norm_vars}.ark")
    assert len(expected) > 0 and split.normalized == cmvn
    for key, matrix in expected.items():
        np.testing.assert_allclose(split.features[split.ids.index(key)], matrix, atol=2e-5)


def test_no_cmvn_gives_the_stored_matrices(shared):
    split = load(shared / "kaldi_exp/data/test", cmvn="none")
    stored = read_matrices(shared / "kaldi_exp/feats/test.ark")
    np.testing.assert_array_equal(split.features[7], stored[split.ids[7]])
    assert not split.normalized


def test_untidy_files_read_as_the_clean_ones(copy):
    directory = copy("strings")
    clean = summary(directory)
    rng = random.Random(0)
    for path in directory.iterdir():
        lines = path.read_text().splitlines()
        rng.shuffle(lines)
        text = "\ufeff" + "".join(line.replace(" ", " \t ") + " \r\n\r\n" for line in lines)
        path.write_bytes(text.encode())
    assert summary(directory) == clean


@pytest.mark.parametrize("lengths", [None, "utt2num_frames", "utt2dur"])
def test_a_directory_of_features_and_text(copy, lengths):
    split = load(copy("test", "feats.scp", "text", lengths))
    assert len(split) == 50 and split.audio is None and list(split.speakers) == list(split.ids)
    excess = split.num_frames - [len(matrix) for matrix in split.features]
    assert excess.min() >= 0 and excess.max() <= (3 if lengths == "utt2dur" else 0)


@pytest.mark.parametrize("kind", ["FM", "CM", "CM2", "CM3", "text", "range"])
def test_lengths_come_from_the_headers_of_every_format(copy, shared, kind):
    directory = copy("test", "text")
    shutil.copyfile(shared / f"kaldi_exp/feats/formats/{kind}.scp", directory / "feats.scp")
    assert load(directory).num_frames.tolist() == ([8, 5] if kind == "range" else [51, 31])


def test_durations_are_not_used_at_another_frame_rate(copy):
    directory = copy("strings", "feats.scp", "text", "utt2dur")
    edit(directory / "utt2dur", lambda lines: [line.split()[0] + " 30.0" for line in lines])
    assert load(directory).num_frames[0] == 337


def test_the_matrixs_own_length_wins(copy):
    directory = copy("strings")
    edit(directory / "utt2num_frames", lambda lines: ["george-s01 338", *lines[2:]])
    split = load(directory)
    assert len(split.features[0]) == 337 and split.num_frames[1] == 355


@pytest.mark.parametrize(
    ("source", "listing", "reason"),
    [("stored", "feats.scp", "no features"), ("fbank", "wav.scp", "no audio")],
)
def test_unmatched_ids_are_counted_and_an_id_alone_is_an_empty_transcript(
    copy, source, listing, reason
):
    directory = copy("strings")
    edit(directory / "text", lambda lines: ["jackson-s01", *lines[2:]])
    edit(directory / listing, lambda lines: lines[:-1])
    split = load(directory, features=source)
    assert (len(split), split.ids[0], split.texts[0]) == (4, "jackson-s01", "")
    assert [skip[:3] for skip in split.skipped] == [
        ("george-s01", "no transcript", f"{directory / listing}:1"),
        ("yweweler-s01", reason, f"{directory / 'text'}:5"),
    ]


def test_audio_that_is_available_is_preferred_to_stored_features(copy):
    directory = copy("strings")
    assert load(directory, features="auto").features is None
    assert load(directory, features="stored").features[0].shape[1] == 40
    edit(directory / "wav.scp", lambda lines: [f"{line}.gone" for line in lines])
    assert load(directory, features="auto").features[0].shape[1] == 40


def test_a_speaker_with_no_statistics_is_counted(copy):
    directory = copy("strings")
    edit(directory / "cmvn.scp", lambda lines: lines[1:])
    assert [skip.id for skip in load(directory).skipped] == ["george-s01"]


def test_segments_of_a_pipe_run_only_when_allowed(shared):
    directory = shared / "kaldi_exp/data/segmented"
    with pytest.raises(InputError, match=r"wav.scp:1: .*data.allow_pipes=true"):
        load(directory, features="fbank")
    stored = load(directory, features="auto")
    assert stored.features[0].shape[1] == 40
    with pytest.raises(InputError, match=r"data\.allow_pipes=true"):
        stored.audio[0]
    samples, rate = load(directory, features="fbank", allow_pipes=True).audio[1].load()
    whole, _ = load(shared / "kaldi_exp/data/strings", features="auto").audio[0].load()
    np.testing.assert_array_equal(samples, whole[round(0.373 * rate) : round(0.687 * rate)])


def test_a_pipe_that_fails_is_an_error(copy):
    directory = copy("strings", "wav.scp", "text")
    edit(directory / "wav.scp", lambda _: ["george-s01 cat wav/george-s01.wav; exit 3 |"])
    with pytest.raises(InputError, match="status 3"):
        load(directory, allow_pipes=True).audio[0].load()


def test_audio_in_an_archive_is_refused_with_a_remedy(copy):
    directory = copy("strings", "text")
    (directory / "wav.scp").write_text("george-s01 wav.ark:11\n")
    with pytest.raises(InputError, match=r"wav\.scp:1: .*wav-copy"):
        load(directory)


def test_a_segment_to_the_end_of_one_channel(copy):
    directory = copy("strings", "wav.scp")
    (directory / "segments").write_text("a george-s01 1.5 -1 0\nb nobody 0 1\n")
    split = load(directory)
    audio = split.audio[0]
    assert (audio.start, audio.end, audio.channel, split.texts[0]) == (1.5, None, 0, "")
    assert [skip.id for skip in split.skipped] == ["b"]


def test_checking_lists_every_problem_with_its_line(copy):
    directory = copy("strings")
    edit(directory / "text", lambda lines: [*lines, lines[0]])
    edit(directory / "utt2spk", lambda lines: [*lines[:5], "yweweler-s01 two names"])
    edit(directory / "utt2num_frames", lambda lines: ["george-s01 many", *lines[3:]])
    stale = ["jackson-s01 feats/strings.ark:99", "lucas-s01 gone.ark:3"]
    edit(directory / "feats.scp", lambda lines: [lines[0], *stale, *lines[3:]])
    problems = Problems(collect=True)
    assert len(load(directory, problems)) == 3
    places = sorted(error.removeprefix(f"{directory}/").split(": ")[0] for error in problems.errors)
    assert places == ["feats.scp:2", "feats.scp:3", "text:7", "utt2num_frames:1", "utt2spk:6"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "fbank"}, "has no wav.scp"),
        ({"cmvn": True}, "data.cmvn"),
        ({"alignments": "ali.1.gz"}, "data.transition_model"),
        ({"test": True}, "data.test must be a path"),
        ({"test": {"clean": True}}, "data.test.clean must be a path"),
        ({"test": "no such folder"}, "not a directory"),
    ],
)
def test_bad_options(copy, options, message):
    with pytest.raises(InputError, match=message):
        load(copy("strings", "feats.scp", "text"), **options)


@pytest.mark.parametrize(
    "name", ["feats.scp", "cmvn.scp", "text", "utt2spk", "utt2num_frames", "utt2dur"]
)
def test_damaged_directories_of_features(copy, name):
    directory = copy("strings", "feats.scp", "cmvn.scp", "text", "utt2spk", name)
    assert_survives_damage(directory / name, lambda: list(load(directory).features), 40)


@pytest.mark.parametrize("name", ["wav.scp", "segments"])
def test_damaged_directories_of_audio(copy, name):
    directory = copy("segmented", "segments", "text")
    (directory / "wav.scp").write_text("george-s01 wav/george-s01.wav\n")

    def read():
        split = load(directory)
        try:
            split.audio[0].load()
        except InputError as error:
            raise split.utterance_error(0, error) from None

    assert_survives_damage(directory / name, read, 80)


def test_damaged_statistics(copy, shared):
    directory = copy("strings", "feats.scp", "text")
    edit(directory / "feats.scp", lambda lines: lines[:1])
    (directory / "cmvn.scp").write_text("george-s01 cmvn.ark:7\n")
    (directory / "cmvn.ark").write_bytes((shared / "kaldi_exp/feats/cmvn_test.ark").read_bytes())
    split = load(directory, cmvn="mean_variance")
    assert_survives_damage(directory / "cmvn.ark", lambda: split.features[0])


@pytest.mark.parametrize(("cmvn", "norm_vars"), [("mean", "false"), ("mean_variance", "true")])
def test_missing_statistics_are_computed_as_kaldi_would(copy, shared, caplog, cmvn, norm_vars):
    directory = copy("test", "feats.scp", "text", "utt2spk")
    config = FeatureConfig(kind="stored", normalize=f"corpus_{cmvn}")
    split = load(directory)
    matrices = FeatureSource(split, resolve_features(config, split), directory).at_speed().matrices
    expected = read_matrices(shared / f"kaldi_exp/expected/test_cmvn_norm_vars_{norm_vars}.ark")
    assert len(expected) > 0 and "computed from its own features" in caplog.text
    for key, matrix in expected.items():
        np.testing.assert_allclose(matrices[split.ids.index(key)], matrix, atol=2e-5)
