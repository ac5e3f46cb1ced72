"""NeMo's manifests, Common Voice's tables, and lists of sources as one set."""

import gzip
import json
import shutil

import numpy as np
import pytest
import soundfile

from lfmmi.cli.check import main as check
from lfmmi.data.corpus import Problems
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.files.outputs import Outputs
from tests.data.makers import RATE, cut, damaged, manifest, noise


def read(place, tmp_path, kind="auto", **arguments):
    corpus = load_corpus(
        {"kind": kind, "test": place}, cache_dir=tmp_path, splits=["test"], **arguments
    )
    return corpus.tests.get("test")


def record(path, seconds=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = noise(seconds, list(str(path).encode()))
    soundfile.write(path, samples, RATE, "PCM_16", format="WAV")
    return samples


def table(path, *rows, header="client_id\tpath\tsentence\tup_votes\tage"):
    path.write_text("".join(f"{line}\n" for line in (header, *rows)))
    return path


def kaldi(folder, **texts):
    for key in texts:
        record(folder / f"{key}.wav")
    (folder / "wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in texts))
    (folder / "text").write_text("".join(f"{key} {text}\n" for key, text in texts.items()))
    return folder


@pytest.mark.parametrize("name", ["test.json", "test.jsonl", "test.jsonl.gz"])
def test_nemos_offsets_durations_and_relative_paths(tmp_path, monkeypatch, name):
    talk, short = record(tmp_path / "set/wavs/talk.wav", 2), record(tmp_path / "set/a b.wav")
    record(tmp_path / "wavs/talk.wav", 2)  # Of the same name, in the working directory.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set/said.txt").write_text("from a\nfile\n")
    entries = [
        {"audio_filepath": "wavs/talk.wav", "duration": 0.5, "text": " one  two", "speaker": 7},
        {"audio_filepath": "wavs/talk.wav", "offset": 0.5, "duration": 1, "text": ""},
        {"audio_filename": "wavs/talk.wav", "offset": 1.5, "text_filepath": "said.txt"},
        {"audio_filepath": "a b.wav", "duration": 1000, "normalized_text": "overstated"},
        {"audio_filepath": "untranscribed.wav", "duration": 1},
    ]
    data = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
    (tmp_path / "set" / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    split = read(f"set/{name}", tmp_path)
    assert list(split.ids) == ["talk-00000000", "talk-00000500", "talk-00001500", "a_b"]
    assert list(split.texts) == ["one two", "", "from a file", "overstated"]
    assert split.speakers[:2] == ["7", "talk-00000500"] and split.origin(1) == f"set/{name}:2"
    assert [skip[:2] for skip in split.skipped] == [("untranscribed", "no transcript")]
    parts = [*np.split(talk, [RATE // 2, 3 * RATE // 2]), short]
    for audio, expected in zip(split.audio, parts, strict=True):
        np.testing.assert_array_equal(audio.load()[0], expected)


def test_files_of_one_name_get_ids_that_survive_a_move(tmp_path):
    for part in ("x", "y"):
        record(tmp_path / "here" / part / "1.wav")
        manifest(tmp_path / "here" / part / "m.json", [{"audio_filepath": "1.wav", "text": part}])
    shutil.copytree(tmp_path / "here", tmp_path / "far/away")
    for root in (tmp_path / "here", tmp_path / "far/away"):
        assert list(read([root / "x/m.json", root / "y/m.json"], tmp_path).ids) == ["x/1", "y/1"]


def test_each_bad_line_of_nemos_is_named(tmp_path):
    good = {"audio_filepath": "a.wav", "text": "a"}
    changes = [{"offset": -1}, {"duration": "1,5"}, {"text": ["a"]}, {"audio_filepath": None}, {}]
    path = manifest(tmp_path / "m.jsonl", [good, *(good | change for change in changes), []])
    path.write_text(path.read_text() + "{broken\n")
    problems = Problems(collect=True)
    assert list(read(path, tmp_path, problems=problems).ids) == ["a"]
    assert sorted(int(error.split(":")[1]) for error in problems.errors) == list(range(2, 9))
    with pytest.raises(InputError, match=r"m\.jsonl:1: .*NeMo.*data=auto"):
        read(path, tmp_path, "lhotse")


def test_what_is_almost_a_source_is_told_what_it_lacks(tmp_path):
    (tmp_path / "array.json").write_text(json.dumps([{"audio_filepath": "a.wav"}], indent=2))
    (kaldi(tmp_path / "kaldi", a="one") / "wav.scp").unlink()
    (tmp_path / "nothing").mkdir()
    for name, message in [
        ("array.json", r"array\.json:1: .*one object on each line"),
        ("kaldi", r"neither wav\.scp nor feats\.scp"),
        ("nothing", "holds no recordings"),
    ]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name, tmp_path)


def test_common_voices_quotes_clips_and_speakers(tmp_path, capsys):
    samples = [record(tmp_path / f"clips/{name}.mp3") for name in "abcde"]
    path = table(
        tmp_path / "test.tsv",
        'ann\ta.mp3\t"Never closed, she said\t2\t',
        'bob\tb.mp3\t"One" and "two"\t2\ttwenties',
        'ann\tc\t"Saved by ""pandas"""\t2\t',
        'bob\td.mp3\t"A whole quotation."',
        "\te.mp3\tNo speaker\t2\t",
    )
    split = read(path, tmp_path)
    assert list(split.ids) == list("abcde")
    assert list(split.speakers) == ["ann", "bob", "ann", "bob", "e"]
    assert list(split.texts) == [
        '"Never closed, she said',
        '"One" and "two"',
        'Saved by "pandas"',
        '"A whole quotation."',
        "No speaker",
    ]
    np.testing.assert_array_equal([audio.load()[0] for audio in split.audio], samples)
    (tmp_path / "clips/b.mp3").unlink()
    assert check(["data=auto", f"data.test={path}", "data.normalize_text=true"]) == 1
    assert "test.tsv:3: utterance b: " in capsys.readouterr().out


def test_tables_that_could_be_misread_are_refused(tmp_path):
    record(tmp_path / "clips/a.mp3")
    for place, message in [
        (table(tmp_path / "a.tsv", "ann\ta.mp3\ta\ttab\t2\tteens"), r"a\.tsv:2: has 6 fields"),
        (table(tmp_path / "b.tsv", "ann\ta.mp3\tbroken", "line\t2"), r"b\.tsv:3: "),
        (table(tmp_path / "c.tsv", "ann,a.mp3,a", header="client_id,path,sentence"), "tabs"),
        (tmp_path, r"name one of Common Voice's tables"),
    ]:
        with pytest.raises(InputError, match=message):
            read(place, tmp_path)


@pytest.mark.parametrize("name", ["m.jsonl", "t.tsv"])
def test_a_damaged_manifest_is_read_or_refused_by_name(tmp_path, name):
    entries = [{"audio_filepath": "a.wav", "offset": n, "duration": 1, "text": "a"} for n in (0, 1)]
    manifest(tmp_path / "m.jsonl", entries)
    table(tmp_path / "t.tsv", "ann\ta.mp3\tone\t2", "bob\tb.mp3\ttwo\t2")
    path, random = tmp_path / name, np.random.default_rng(0)
    data = path.read_bytes()
    for _ in range(150):
        path.write_bytes(damaged(data, random))
        try:
            split = read(path, tmp_path)
            assert 1 <= len(list(split.audio)) == len(set(split.ids)) <= 2
        except InputError as error:
            assert name in str(error) or "no utterances" in str(error)


def test_any_mix_of_sources_is_one_set_in_the_order_given(tmp_path):
    record(tmp_path / "folder/f.wav")
    (tmp_path / "folder/f.txt").write_text("folder")
    record(tmp_path / "clips/v.mp3")
    record(tmp_path / "n.wav")
    places = [
        kaldi(tmp_path / "z", z="kaldi z"),
        kaldi(tmp_path / "a", a="kaldi a"),
        manifest(tmp_path / "nemo.json", [{"audio_filepath": "n.wav", "text": "nemo"}]),
        table(tmp_path / "test.tsv", "ann\tv.mp3\tcommon voice"),
        manifest(tmp_path / "cuts.jsonl", [cut(tmp_path, "c", "lhotse")]),
        tmp_path / "folder",
    ]
    joined, alone = read(places, tmp_path), [read(place, tmp_path) for place in places]
    assert list(joined.ids) == list("zanvcf")
    for row, part in enumerate(alone):
        assert (joined.texts[row], joined.origin(row)) == (part.texts[0], part.origin(0))
        np.testing.assert_array_equal(joined.audio[row].load()[0], part.audio[0].load()[0])
    assert list(read(places[:2], tmp_path, "kaldi").ids) == ["z", "a"]


def test_kaldi_directories_keep_their_own_features_and_numerators(shared, tmp_path):
    data, e2e = shared / "kaldi_exp/data", shared / "kaldi_exp/exp/e2e"
    options = {"kind": "kaldi", "numerators": e2e / "num.scp", "denominator": e2e / "den.fst"}
    sets = {"both": [data / "test", data / "train"], "second": data / "train"}
    both, second = load_corpus(
        options | {"test": sets}, cache_dir=tmp_path, splits=["test"]
    ).tests.values()
    assert both.ids[-len(second) :] == list(second.ids) and len(both) > len(second)
    np.testing.assert_array_equal(both.features[-1], second.features[-1])
    np.testing.assert_array_equal(both.numerators[-1].label, second.numerators[-1].label)
    assert both.num_frames[-1] == second.num_frames[-1] and both.normalized == second.normalized


def test_an_utterance_that_another_part_has_is_not_missing(tmp_path):
    parts = [kaldi(tmp_path / key, **{key: "said"}) for key in "ab"]
    for part in parts:
        (part / "text").write_text("a one\nb two\nc three\n")
    split = read(parts, tmp_path)
    assert list(split.texts) == ["one", "two"]
    assert [skip.reference for skip in split.skipped] == ["three"]


def test_parts_that_do_not_go_together_are_refused(tmp_path):
    first, again = kaldi(tmp_path / "a", u="one"), kaldi(tmp_path / "b", u="two")
    untranscribed = kaldi(tmp_path / "c", v="")
    (untranscribed / "text").unlink()
    for places, message in [
        ([first, again], r"b/text:1: duplicate id u, first at .*a/text:1"),
        ([first, untranscribed], r"has transcripts, and the part with .*c/wav\.scp:1 has not"),
        ([], "empty list"),
    ]:
        with pytest.raises(InputError, match=message):
            read(places, tmp_path)


def test_a_folder_takes_subtitles_and_raw_audio_and_names_what_it_skips(tmp_path, caplog):
    folder = tmp_path / "calls"
    for name in "abc":
        record(folder / f"{name}.wav")
    (folder / "d.ul").write_bytes(bytes(range(256)) * 32)
    for name, text in {
        "a.srt": "1\n00:00:00,000 --> 00:00:01,000\n<i>one</i> two\n",
        "b.lab": "0.0\t0.5\tthree\n0.5\t1.0\tfour\n",
        "c.srt": "1\n00:00:00,000 --> 00:00:01,000\nnot this\n",
        "c.txt": "[00:00:01] five [a door slams] six\n",
        "d.txt": "seven",
        "README.txt": "Not a transcript.",
        "e.xyz": "",
    }.items():
        (folder / name).write_text(text)
    split = read(folder, tmp_path, "folder")
    assert list(split.texts) == ["one two", "three four", "five six", "seven"]
    assert len(split.audio[3].load()[0]) == 256 * 32 and not split.skipped
    assert "skipped e.xyz" in caplog.text and "skipped README" not in caplog.text
    shutil.copytree(folder, tmp_path / "more")
    both = read([folder, tmp_path / "more"], tmp_path, "folder")
    assert both.ids[3:5] == ["calls/d", "more/a"]


def test_only_a_transcript_without_its_recording_is_missed(tmp_path):
    folder = tmp_path / "book"
    record(folder / "01.wav")
    for name in ("01.txt", "02.txt", "01.old.txt", "01.de.srt", "notes.txt", "README_v2.txt"):
        (folder / name).write_text(name[:2])
    Outputs("evaluation").write_text(folder / "eval/hyp.txt", "01 one")
    Outputs("alignment").write_text(folder / "subtitles/01.srt", "one")
    Outputs("transcript").write_text(folder / "heard/01.txt", "one")
    split = read(folder, tmp_path, "folder")
    assert list(split.origins) == [str(folder / "01.txt")]
    assert [(skip.id, skip.reference) for skip in split.skipped] == [("02", "02")]


def test_a_transcript_may_name_its_language_or_the_whole_recording(tmp_path):
    folder = tmp_path / "talks"
    for key, name in {"a": "a.en-GB.vtt", "b": "b.wav.txt"}.items():
        record(folder / f"{key}.wav")
        (folder / name).write_text(f"talk {key}")
    assert list(read(folder, tmp_path, "folder").texts) == ["talk a", "talk b"]
    (folder / "a.de.vtt").write_text("Vortrag")
    with pytest.raises(InputError, match="both transcripts"):
        read(folder, tmp_path, "folder")


def test_names_that_recur_across_a_folders_files_are_speakers(tmp_path):
    folder = tmp_path / "turns"
    for key, text in enumerate(["Ana: one", "Ben: two\nthree", "Ana: four", "Note: five"]):
        record(folder / f"{key}.wav")
        (folder / f"{key}.txt").write_text(text)
    texts = read(folder, tmp_path, "folder").texts
    assert list(texts) == ["one", "two three", "four", "Note: five"]
