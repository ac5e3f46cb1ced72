import gzip
import hashlib
import shutil
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import soundfile
import yaml
from lhotse import CutSet, validate
from lhotse.recipes.librispeech import prepare_librispeech

from lfmmi.cli.hydra.config import compose
from lfmmi.data.sources.corpora import librispeech
from lfmmi.data.sources.corpora.an4 import An4Options
from lfmmi.data.sources.corpora.digits import audio_folder, word_times
from lfmmi.data.sources.corpora.download import fetch, partial_path, unpacked
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.training.config import SystemConfig
from lfmmi.training.preparation import new_lang, with_corpus_files
from tests.data.miniatures import write_an4, write_librispeech

CONF = Path(__file__).parents[2] / "conf" / "data"


def load(name, folder, splits=("train", "val", "test"), **options):
    shipped = yaml.safe_load((CONF / f"{name}.yaml").read_text())
    return load_corpus(shipped | options, cache_dir=folder / "cache", splits=splits)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback web server: its folder, and the options that download from it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    with serving(partial(SimpleHTTPRequestHandler, directory=folder)) as url:
        yield folder, url


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as http:
        thread = threading.Thread(target=http.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{http.server_port}"
        finally:
            http.shutdown()
            thread.join()


def pack(archive, source, name):
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(source, name)


def test_an4_has_its_published_size_and_validates_on_other_speakers(shared, tmp_path):
    corpus = load("an4", tmp_path, root=shared / "an4")
    test = corpus.tests["test"]
    assert (len(corpus.train) + len(corpus.val), len(test)) == (948, 130)
    assert sum(len(text.split()) for text in test.texts) == 773
    speakers = [set(split.speakers) for split in corpus.splits().values()]
    assert sum(map(len, speakers)) == len(set.union(*speakers)) == 84
    assert (corpus.lexicon.name, corpus.word_lm.name) == ("an4.dic", "an4.lm")
    everything = load("an4", tmp_path, root=shared / "an4", val_fraction=0)
    assert everything.val is None and len(everything.train) == 948
    assert everything.train.texts[list(everything.train.ids).index("an251-fash-b")] == "YES"
    assert everything.train.audio[0].load()[1] == 16000


def test_an4_is_downloaded_once_and_a_failure_leaves_nothing_behind(server, tmp_path):
    folder, url = server
    options = {"url": f"{url}/an4.tar.gz", "download_dir": tmp_path / "downloads"}
    with pytest.raises(InputError, match=r"404.*data\.root"):
        load("an4", tmp_path, **options)
    pack(tmp_path / "whole", write_an4(tmp_path / "source"), "an4-master")
    (folder / "an4.tar.gz").write_bytes((tmp_path / "whole").read_bytes()[:20000])
    with pytest.raises(InputError, match="cannot be unpacked"):
        load("an4", tmp_path, **options)
    shutil.copy(tmp_path / "whole", folder / "an4.tar.gz")
    first = load("an4", tmp_path, **options).tests["test"]
    (folder / "an4.tar.gz").unlink()
    assert list(load("an4", tmp_path, **options).tests["test"].texts) == list(first.texts)
    assert len(first) == 3 and len(first.audio[0].load()[0]) > 8000


def test_a_stopped_download_resumes_unless_its_bytes_are_bad(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    data, starts = gzip.compress(np.random.default_rng(0).bytes(5000)), []

    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(416 if start >= len(data) else 206 if start else 200)
            self.send_header("Content-Length", len(data[start:]))
            self.end_headers()
            self.wfile.write(data[start:2000] if self.path == "/stops" else data[start:])

    path, md5 = tmp_path / "a.gz", hashlib.md5(data).hexdigest()
    with serving(Ranges) as url:
        with pytest.raises(InputError, match="stopped after 2000"):
            fetch(f"{url}/stops", path, md5)
        assert fetch(url, path, md5).read_bytes() == data and starts == [0, 2000]
        for checksum, left, wanted in [
            (md5, data[:999] + b"bad", [1002, 0]),
            (None, data[:999] + b"bad", [1002, 0]),
            (md5, data, [len(data)]),
        ]:
            path.unlink(), starts.clear(), partial_path(path).write_bytes(left)
            assert fetch(url, path, checksum).read_bytes() == data and starts == wanted
        with pytest.raises(InputError, match=f"checksum is {md5}"):
            fetch(url, tmp_path / "b.gz", "0" * 32)
    assert not [each for each in tmp_path.glob("b.gz*") if each.suffix != ".lock"]


def test_an4_comes_from_a_fixed_commit():
    settings = compose("train", ["data=an4"])
    assert settings["data"]["url"] == An4Options.url and "b567d13" in An4Options.url


def test_an4_faults_name_their_line(tmp_path):
    with pytest.raises(InputError, match=r"no etc/an4\.dic"):
        load("an4", tmp_path, root=tmp_path)
    path = write_an4(tmp_path / "an4") / "etc" / "an4_test.transcription"
    lines = path.read_text().splitlines()
    for extra, message in [(lines[0], "4: duplicate id"), ("ONE TWO", "4: the line does not end")]:
        path.write_text("\n".join([*lines, extra]))
        with pytest.raises(InputError, match=message):
            load("an4", tmp_path, root=tmp_path / "an4")


def test_digits_are_repeatable_valid_cuts_with_true_times_and_new_test_voices(tmp_path):
    sizes = {"train_utterances": 12, "test_utterances": 6, "val_fraction": 0}
    corpus = load("digits", tmp_path / "first", **sizes)
    test = corpus.tests["test"]
    assert set(corpus.train.speakers).isdisjoint(test.speakers)
    again = load("digits", tmp_path / "second", ["test"], **sizes).tests["test"]
    np.testing.assert_array_equal(again.audio[3].load()[0], test.audio[3].load()[0])
    cuts = CutSet.from_file(audio_folder(test) / "cuts.jsonl")
    validate(cuts.with_recording_path_prefix(audio_folder(test)).to_eager(), read_data=True)
    for text, audio, times in zip(test.texts, test.audio, word_times(test).values(), strict=True):
        samples, rate = audio.load()
        assert [word for word, _, _ in times] == text.split()
        spoken = np.zeros(len(samples), bool)
        for _, start, end in times:
            spoken[round(start * rate) : round(end * rate)] = True
        assert samples[spoken].std() > 4 * samples[~spoken].std()


def test_librispeech_keeps_its_ids_and_follows_its_files(tmp_path):
    parts = ["train-clean-100", "train-clean-360", "train-other-500", "dev-clean", "dev-other"]
    root = tmp_path / "LibriSpeech"
    texts = write_librispeech(root, [*parts, "test-clean", "test-other"], utterances=2)
    corpus = load("librispeech", tmp_path, root=tmp_path)
    splits = corpus.splits()
    sizes = {name: len(split) for name, split in splits.items()}
    assert sizes == {"train": 6, "val": 4, "test-clean": 2, "test-other": 2}
    assert {k: t for s in splits.values() for k, t in zip(s.ids, s.texts, strict=True)} == texts
    assert corpus.lexicon.read_text().endswith("<UNK> SPN\n") and corpus.word_lm.exists()
    next((root / "test-clean").rglob("*.txt")).write_text("105-7-0001 NEW WORDS\n")
    changed = load("librispeech", tmp_path, ["test"], root=root).tests["test-clean"]
    assert list(changed.texts) == ["NEW WORDS"]
    with pytest.raises(InputError, match="train-clean-5: no such part"):
        load("mini_librispeech", tmp_path, root=root)


def test_only_a_run_that_needs_librispeechs_lexicon_or_lm_hears_that_it_is_missing(
    tmp_path, caplog
):
    root = tmp_path / "LibriSpeech"
    write_librispeech(root, ["train-clean-5", "dev-clean-2"], utterances=2)
    lexicon = (root / "lm/librispeech-lexicon.txt").rename(tmp_path / "mine.txt")
    shutil.rmtree(root / "lm")
    corpus = load("mini_librispeech", tmp_path, root=root)
    new_lang(SystemConfig.parse({"lang": {"lexicon": str(lexicon)}}), corpus)
    assert "openslr" not in caplog.text
    new_lang(SystemConfig.parse({}), corpus)
    assert "There is no librispeech-lexicon.txt" in caplog.text
    with pytest.raises(InputError, match=r"There is no 3-gram.* It is at openslr.org/11"):
        with_corpus_files({"lm": "corpus"}, corpus)


def test_any_folder_under_librispeechs_root_is_a_part(tmp_path):
    texts = write_librispeech(tmp_path, ["mine"])
    files = sorted(tmp_path.rglob("*.flac"))
    (tmp_path / "tune").mkdir()
    (tmp_path / "tune" / "wav.scp").write_text(f"x {files[0]}\n")
    (tmp_path / "tune" / "text").write_text("x ONE\n")
    files[1].rename(files[1].with_name("stray.flac"))
    parts = {"root": tmp_path, "train": "mine", "val": "tune", "test": ["tune"]}
    corpus = load("mini_librispeech", tmp_path, **parts)
    assert list(corpus.val.texts) == list(corpus.tests["tune"].texts) == ["ONE"]
    assert list(corpus.train.ids) == list(texts)[::2]
    assert [skip.reason for skip in corpus.train.skipped] == ["no audio", "no transcript"]
    assert corpus.train.skipped[0].reference == list(texts.values())[1]
    joined = load("mini_librispeech", tmp_path, **parts | {"train": ["mine", "tune"]}).train
    assert list(joined.ids) == [*corpus.train.ids, "x"]
    with pytest.raises(InputError, match="cannot name a part"):
        load("mini_librispeech", tmp_path, **parts | {"test": ".."})


def test_librispeech_has_the_utterances_of_lhotses_recipe(tmp_path):
    write_librispeech(tmp_path, ["dev-clean"])
    made = prepare_librispeech(tmp_path, dataset_parts="dev-clean")["dev-clean"]
    split = load("librispeech", tmp_path, ["test"], root=tmp_path, test="dev-clean").tests[
        "dev-clean"
    ]
    expected = sorted((said.id, said.speaker, said.text) for said in made["supervisions"])
    assert list(zip(split.ids, split.speakers, split.texts, strict=True)) == expected
    for key, audio in zip(split.ids, split.audio, strict=True):
        np.testing.assert_array_equal(audio.load()[0], made["recordings"][key].load_audio()[0])


def test_an_archive_is_unpacked_without_tarfiles_filters_and_only_inside_its_folder(tmp_path):
    def archive_of(*names):
        with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
            link = tarfile.TarInfo("link")
            link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
            tar.addfile(link)
            for name in names:
                tar.addfile(tarfile.TarInfo(name))
        return tmp_path / "a.tar.gz"

    # Before Python 3.11.4, extractall takes no filter.
    with mock.patch.object(tarfile.TarFile, "extractall", side_effect=TypeError):
        with unpacked(archive_of("a/b", "link/c")) as folder:
            assert (folder / "a/b").is_file() and not (folder / "link").is_symlink()
        for name in ("../../outside", str(tmp_path / "outside")):
            with pytest.raises(InputError, match="lies outside"), unpacked(archive_of(name)):
                pass
    assert not list(tmp_path.iterdir())


def test_mini_librispeech_is_downloaded_with_its_lexicon_and_lm(server, tmp_path, monkeypatch):
    folder, url = server
    options = {"url": url, "download_dir": tmp_path / "downloads"}
    with pytest.raises(InputError, match="the download failed"):
        load("mini_librispeech", tmp_path, **options)
    parts = ["train-clean-5", "dev-clean-2"]
    write_librispeech(tmp_path / "source", parts)
    for part in parts:
        pack(folder / "31" / f"{part}.tar.gz", tmp_path / "source" / part, f"LibriSpeech/{part}")
    shutil.copytree(tmp_path / "source" / "lm", folder / "11")
    with monkeypatch.context() as official:
        official.setattr(librispeech, "urlsplit", lambda _: SimpleNamespace(hostname="openslr"))
        with pytest.raises(InputError, match="the published one is 5df7d4e7"):
            load("mini_librispeech", tmp_path, **options)
    (folder / "31/md5sum.txt").write_text(f"{'0' * 32}  dev-clean-2.tar.gz\n")
    with pytest.raises(InputError, match=r"dev-clean-2\.tar\.gz: its MD5"):
        load("mini_librispeech", tmp_path, **options)
    (folder / "31/md5sum.txt").unlink()
    (tmp_path / "downloads/dev-clean-2.tar.gz").write_text("What an earlier download left.")
    corpus = load("mini_librispeech", tmp_path, **options)
    assert [len(split) for split in corpus.splits().values()] == [2, 1, 3]
    assert corpus.lexicon.exists() and corpus.word_lm.exists()
    assert corpus.val.audio[0].load()[1] == 16000


def test_a_download_spares_what_the_user_put_in_its_folder(server, tmp_path):
    folder, url = server
    downloads, parts = tmp_path / "downloads", ["train-clean-5", "dev-clean-2"]
    write_librispeech(tmp_path / "source", parts)
    shutil.copytree(tmp_path / "source" / "lm", folder / "11")
    for part in parts:  # The server has neither.
        pack(downloads / f"{part}.tar.gz", tmp_path / "source" / part, f"LibriSpeech/{part}")
    (notes := downloads / "LibriSpeech/dev-clean-2/notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(InputError, match=r"dev-clean-2: exists.*data\.root"):
        load("mini_librispeech", tmp_path, url=url, download_dir=downloads)
    assert notes.read_text() == "mine"
    shutil.rmtree(notes.parent)
    assert len(load("mini_librispeech", tmp_path, url=url, download_dir=downloads).train) == 2
    assert all((downloads / f"{part}.tar.gz").exists() for part in parts)


def test_auto_reads_a_part_of_librispeech_with_its_transcripts(tmp_path):
    chapter = tmp_path / "part/12/34"
    chapter.mkdir(parents=True)
    (chapter / "12-34.trans.txt").write_text("12-34-0000 HELLO THERE\n12-34-0001 GOODBYE\n")
    for number in range(2):
        soundfile.write(chapter / f"12-34-000{number}.flac", np.zeros(800), 16000)
    options = {"kind": "auto", "test": str(tmp_path / "part")}
    (split,) = load_corpus(options, cache_dir=tmp_path / "cache", splits=["test"]).splits().values()
    assert list(split.texts) == ["HELLO THERE", "GOODBYE"]
    assert list(split.speakers) == ["12", "12"] and not split.skipped
