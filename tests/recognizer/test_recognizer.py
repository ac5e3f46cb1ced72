import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, SupervisionSegment, SupervisionSet

import lfmmi
from lfmmi.audio.resampling import resample
from lfmmi.data.sources.corpora.digits import audio_folder, word_times
from lfmmi.data.sources.load import load_corpus
from lfmmi.evaluation.records import read_records
from lfmmi.metrics import WordErrorRate
from tests import commands

pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(scope="module")
def recognizer(demo):
    return lfmmi.load(demo / "final.ckpt")


@pytest.fixture(scope="module")
def split(demo):
    return load_corpus({"kind": "digits"}, cache_dir=demo / "cache", splits=("test",)).tests["test"]


def wav(split, row):
    return audio_folder(split) / f"{split.ids[row]}.wav"


def test_transcribe_and_score_agree_with_evaluation(demo, recognizer, split):
    records = {record.id: record for record in read_records(demo / "records.jsonl").records}
    for row in range(8):
        record, path = records[split.ids[row]], wav(split, row)
        assert recognizer.transcribe(path).text == record.hypothesis
        score = recognizer.score(path, record.reference)
        assert score == pytest.approx(record.exact_log_prob, abs=0.05)
        assert recognizer.score(path, f"{record.reference} {record.reference}") < score - 5


def test_the_total_objective_is_that_of_the_evaluation(demo, recognizer):
    batches = recognizer.batches({"kind": "digits"}, cache_dir=demo / "cache")
    value, frames, _ = lfmmi.models.total_objective(recognizer.model, batches)
    line = commands.metrics(demo)["diagnostics"][-1]
    assert line.endswith(f"over {frames:.0f} frames.")
    assert value / frames == pytest.approx(float(line.split(" = ")[1].split()[0]), rel=1e-4)


def test_arrays_of_any_rate_type_and_layout(recognizer, split):
    samples, rate = split.audio[0].load()
    expected = recognizer.transcribe(wav(split, 0)).text
    assert expected
    stereo = np.stack([samples, samples])
    for audio in (stereo, stereo.T, (samples * 32767).astype(np.int16), torch.tensor(samples)):
        assert recognizer.transcribe(audio, sample_rate=rate).text == expected
    assert recognizer.transcribe(resample(samples, rate, 44100), sample_rate=44100).text == expected
    with pytest.raises(lfmmi.InputError, match="sample_rate"):
        recognizer.transcribe(samples)


@pytest.mark.parametrize("count", [0, 50])
def test_audio_too_short_for_a_frame(recognizer, split, count):
    audio = np.zeros(count, np.float32)
    assert recognizer.transcribe(audio, sample_rate=16000).words == []
    assert recognizer.score(audio, split.texts[0], sample_rate=16000) == -np.inf
    with pytest.raises(lfmmi.InputError, match="needs"):
        recognizer.align(audio, split.texts[0], sample_rate=16000)


def test_word_boundaries_are_near_the_true_ones(recognizer, split):
    truth, errors = word_times(split), []
    for row, (key, text) in enumerate(zip(split.ids, split.texts, strict=True)):
        words = recognizer.align(wav(split, row), text).words
        for found, (word, start, end) in zip(words, truth[key], strict=True):
            assert found.label == word
            errors += [abs(found.start - start), abs(found.end - end)]
    share = np.mean(np.array(errors) <= 0.06)
    print(f"{share:.1%} of {len(errors)} boundaries are within 60 ms")
    assert share >= 0.9


def test_a_wrong_word_has_the_worst_score(recognizer, split):
    vocabulary = sorted({word for text in split.texts for word in text.split()})
    for row in [row for row, text in enumerate(split.texts) if len(text.split()) > 2][:10]:
        words = split.texts[row].split()
        words[1] = next(word for word in vocabulary if word not in words)
        scores = [w.score for w in recognizer.align(wav(split, row), " ".join(words)).words]
        assert np.argmin(scores) == 1


def test_a_ten_minute_recording_is_never_held_whole(recognizer, split, tmp_path, monkeypatch):
    monkeypatch.setattr("lfmmi.audio.recording._MAX_KEPT_BYTES", 1 << 20)
    path, words, starts, seconds = tmp_path / "long.wav", [], [], 0.0
    truth = word_times(split)
    rate = split.audio[0].load()[1]
    with soundfile.SoundFile(path, "w", rate, 1) as file:
        while seconds < 600:
            for key, audio in zip(split.ids, split.audio, strict=True):
                if split.speakers[split.ids.index(key)] == split.speakers[0]:
                    samples = audio.load()[0]
                    file.write(samples)
                    words += [word for word, _, _ in truth[key]]
                    starts += [seconds + start for _, start, _ in truth[key]]
                    seconds += len(samples) / rate
    soundfile.write(tmp_path / "minute.wav", soundfile.read(path, 60 * rate)[0], rate)
    recognizer.transcribe(wav(split, 0))
    peaks = []
    for each in (tmp_path / "minute.wav", path):
        tracemalloc.start()
        result = recognizer.transcribe(each)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Both hold one piece and its lattice. The other nine minutes' samples would add twice this.
    assert peaks[1] - peaks[0] < 540 * rate * 4 / 2
    assert WordErrorRate()([result.text], [" ".join(words)]) < 10
    offsets = [np.abs(np.array(starts) - word.start).min() for word in result.words]
    assert np.quantile(offsets, 0.9) < 0.1


def test_silence_changes_no_word(recognizer, split):
    utterances, rate = [split.audio[row].load()[0] for row in range(12)], split.audio[0].load()[1]
    alone = [recognizer.transcribe(samples, sample_rate=rate).text for samples in utterances]
    joined = np.concatenate([np.pad(samples, (0, 2 * rate)) for samples in utterances])
    heard = recognizer.transcribe(joined, sample_rate=rate).text
    assert WordErrorRate()([heard], [" ".join(alone)]) < 10
    assert recognizer.transcribe(np.zeros(25 * rate), sample_rate=rate).text == ""


def test_the_transcribe_command(demo, recognizer, split, tmp_path, capsys):
    first, second = (wav(split, row) for row in (0, 1))
    (bad := tmp_path / "bad.wav").write_text("not audio")
    expected = [recognizer.transcribe(path) for path in (first, second)]
    commands.lfmmi("transcribe", demo / "final.ckpt", first, bad, second, status=1)
    printed = capsys.readouterr()
    assert printed.out == f"{first}\t{expected[0]}\n{second}\t{expected[1]}\n"
    assert "bad.wav" in printed.err

    commands.lfmmi("transcribe", demo / "final.ckpt", first, "--format", "json")
    words = json.loads(capsys.readouterr().out)["words"]
    assert [tuple(w.values())[:3] for w in words] == [
        (w.label, w.start, w.end) for w in expected[0].words
    ]
    assert all(0.5 < word["confidence"] <= 1 for word in words)

    commands.lfmmi("transcribe", demo / "final.ckpt", first, "--format", "ctm")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    ends = [float(start) + float(length) for _, _, start, length, _, _ in rows]
    assert ends == pytest.approx([word.end for word in expected[0].words])

    commands.lfmmi("transcribe", demo / "final.ckpt", first, "--decode", "insertion_penalty=-500")
    assert len(capsys.readouterr().out.split()) > len(expected[0].words)


def test_the_align_command(demo, recognizer, split, tmp_path, capsys):
    names = [f"u{row}" for row in range(3)]
    texts = [split.texts[0], split.texts[1] + " " + split.texts[0], "unheard-of"]
    (tmp_path / "text").write_text("".join(f"{n} {t}\n" for n, t in zip(names, texts, strict=True)))
    (tmp_path / "wav.scp").write_text("".join(f"u{i} {wav(split, i)}\n" for i in range(3)))
    out = tmp_path / "out"
    arguments = [f"checkpoint={demo}/final.ckpt", "data=kaldi", f"data.test={tmp_path}"]
    commands.lfmmi("align", *arguments, f"out_dir={out}", status=1)
    assert "u2 is not aligned" in capsys.readouterr().err
    expected = recognizer.align(wav(split, 0), texts[0])
    stored = SupervisionSet.from_file(out / "supervisions.jsonl.gz").to_eager()["u0"].alignment
    for tier, intervals in (("word", expected.words), ("phone", expected.phones)):
        wanted = [(each.label, each.start) for each in intervals]
        assert [(item.symbol, item.start) for item in stored[tier]] == wanted
        rows = [line.split() for line in (out / f"{tier}s.ctm").read_text().splitlines()]
        assert [(row[4], float(row[2])) for row in rows if row[0] == "u0"] == wanted
    assert (out / "scores.tsv").read_text().splitlines()[1].startswith("u1\t")
    assert f'text = "{expected.words[0].label}"' in (out / "textgrids/u0.TextGrid").read_text()


@pytest.fixture(scope="module")
def book(split, tmp_path_factory):
    """A recording of 24 utterances, their starts, and the lines of a text as people write it."""
    parts, rate = [split.audio[row].load()[0] for row in range(24)], split.audio[0].load()[1]
    path = tmp_path_factory.mktemp("book") / "chapter one.flac"
    soundfile.write(path, np.concatenate(parts), rate)
    lines = [text.capitalize().replace(" six", ", 6") + "." for text in list(split.texts)[:24]]
    return path, np.cumsum([0, *map(len, parts)]) / rate, lines


def table(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def test_a_recording_with_an_imperfect_text_becomes_a_corpus(demo, split, book, tmp_path):
    path, starts, lines = book
    truth, out = word_times(split), tmp_path / "out"
    gone = max(range(3, 12), key=lambda row: len(lines[row]))
    rows = [row for row in range(24) if row != gone]
    text = [lines[row] for row in rows]
    text.insert(18, "Two, two, eight, two, eight, eight, two.")
    (tmp_path / "text").write_bytes("\r\n".join(text).encode("utf-8-sig"))
    given = [f"checkpoint={demo}/final.ckpt", f"audio={path}", f"text_file={tmp_path}/text"]
    commands.lfmmi("align", *given, "cuts=true", f"out_dir={out}")
    found = [line.split() for line in (out / "words.ctm").read_text().splitlines()]
    assert [row[4] for row in found] == " ".join(lines[row] for row in rows).split()
    expected = [starts[row] + word[1] for row in rows for word in truth[split.ids[row]]]
    assert np.abs(np.array([float(row[2]) for row in found]) - expected).max() < 0.2
    speech, unsaid = table(out / "mismatches.tsv")
    assert starts[gone] < float(speech["start"]) < float(speech["end"]) < starts[gone + 1]
    assert (unsaid["kind"], unsaid["first_line"], unsaid["text"]) == (
        "not_in_audio",
        "19",
        text[18],
    )
    assert lines[0].split()[-1] in (out / "subtitles/chapter_one.srt").read_text()

    cuts = CutSet.from_file(out / "cuts.jsonl.gz").to_eager()
    said = [(starts[r] + (a + b) / 2, w) for r in range(24) for w, a, b in truth[split.ids[r]]]
    for cut in cuts:
        assert cut.supervisions[0].text.split() == [w for t, w in said if cut.start < t < cut.end]
    assert sum(cut.duration for cut in cuts) > 0.7 * starts[-1]
    data = {"kind": "lhotse", "test": out / "cuts.jsonl.gz"}
    samples, rate = load_corpus(data, cache_dir=out, splits=("test",)).tests["test"].audio[1].load()
    assert len(samples) / rate == pytest.approx(cuts[1].duration, abs=1e-3)


@pytest.mark.parametrize("kind", ["kaldi", "lhotse"])
def test_segments_also_get_times_from_the_recordings_start(demo, split, book, tmp_path, kind):
    path, starts, lines = book
    (tmp_path / "wav.scp").write_text(f"book {path}\n")
    (tmp_path / "segments").write_text(f"u book {starts[5]} {starts[6]}\n")
    (tmp_path / "text").write_text(f"u {lines[5]}\n")
    cut = Recording.from_file(path, "book").to_cut().truncate(offset=starts[4])
    span = starts[5] - starts[4], starts[6] - starts[5]
    cut.supervisions = [SupervisionSegment("u", "book", *span, text=lines[5])]
    CutSet([cut]).to_file(tmp_path / "cuts.jsonl")
    data = [f"data={kind}", f"data.test={tmp_path / ('' if kind == 'kaldi' else 'cuts.jsonl')}"]
    commands.lfmmi("align", f"checkpoint={demo}/final.ckpt", *data, f"out_dir={tmp_path}/out")
    own, whole = (
        (tmp_path / "out" / n / "words.ctm").read_text().split() for n in ("", "recordings")
    )
    assert float(own[2]) == pytest.approx(word_times(split)[split.ids[5]][0][1], abs=0.15)
    assert whole[0] == "book" and float(whole[2]) == pytest.approx(
        starts[5] + float(own[2]), abs=1e-3
    )
    assert (
        f"xmin = {float(whole[2])}"
        in (tmp_path / "out/recordings/textgrids/book.TextGrid").read_text()
    )


def test_folders_channels_and_subtitles(demo, recognizer, split, tmp_path, capsys):
    (folder := tmp_path / "in" / "ann").mkdir(parents=True)
    shutil.copy(wav(split, 0), folder / "a.WAV")
    (folder / "a.lab").write_text(split.texts[0].lower())
    (folder / "._a.wav").write_text("not audio")
    (left, rate), (right, _) = (split.audio[row].load() for row in (0, 1))
    both = np.stack([np.pad(left, (0, len(right) + rate)), np.pad(right, (len(left) + rate, 0))], 1)
    soundfile.write(call := tmp_path / "in" / "call.flac", both, rate)
    checkpoint, out = demo / "final.ckpt", tmp_path / "out"
    commands.lfmmi("transcribe", checkpoint, call, "--channel", "each")
    assert capsys.readouterr().out == f"0\t{split.texts[0]}\n1\t{split.texts[1]}\n"
    assert "--out-dir" in commands.refusal(
        capsys, "transcribe", checkpoint, folder.parent, "--format=vtt"
    )
    commands.lfmmi(
        "transcribe", checkpoint, folder.parent, "--format=vtt", "--channel=0", "--out-dir", out
    )
    for name in ("ann/a.vtt", "call.vtt"):
        assert (out / name).read_text().split()[4:] == split.texts[0].split()
    data = ["data=folder", f"data.test={folder.parent}"]
    commands.lfmmi("align", f"checkpoint={checkpoint}", *data, f"out_dir={out}")
    assert "no transcript: call" in capsys.readouterr().err
    assert split.texts[0].split()[0].lower() in (out / "textgrids/ann/a.TextGrid").read_text()
