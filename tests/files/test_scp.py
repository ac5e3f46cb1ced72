import os
import pickle
import tracemalloc

import pytest

from lfmmi.errors import InputError
from lfmmi.files.binary import open_binary
from lfmmi.files.keyed import KeyedFile
from lfmmi.files.matrix import read_matrices
from lfmmi.files.scp import ScpFile, resolve_path
from lfmmi.files.strings import Strings
from lfmmi.files.text import MAX_LINE_LENGTH


def test_the_working_directory_comes_first_then_the_listings_folders(tmp_path, monkeypatch):
    for folder in ("work", "exp/data/train"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    for folder in ("exp", "exp/data/train", "work"):
        (tmp_path / folder / "a.ark").touch()
        found = resolve_path("a.ark", "../exp/data/train/feats.scp")
        assert os.path.samefile(found, tmp_path / folder / "a.ark")


def test_entries_survive_a_change_of_directory_and_pickling(tmp_path, monkeypatch):
    (tmp_path / "my é:1.ark").touch()
    (tmp_path / "a.scp").write_bytes("\ufeffb x\r\n\r\na\t my é:1.ark:12[3:4] \r\n".encode())
    monkeypatch.chdir(tmp_path)
    scp = ScpFile("a.scp")
    monkeypatch.chdir("/")
    scp = pickle.loads(pickle.dumps(scp))
    location = scp.location(scp.ids.find("a"))
    assert (location.path, location.offset) == (str(tmp_path / "my é:1.ark"), 12)
    assert location.rows == range(3, 5) and location.where.startswith("a.scp:3: a")


def test_duplicates_are_all_reported_and_the_first_is_kept(tmp_path):
    (tmp_path / "text").write_text("a one\nb\na two\nc x  y\nb three\n")
    with pytest.raises(InputError, match="text:3: duplicate key a, first on line 1"):
        KeyedFile(tmp_path / "text")
    problems = []
    text = KeyedFile(tmp_path / "text", problems.append)
    assert dict(text) == {"a": "one", "b": "", "c": "x  y"}
    assert len(problems) == 2 and text.where(2).endswith("text:4")


def test_strings_whose_checksums_collide_are_told_apart():
    strings = Strings(["plumless", "é", "buckeroo"])
    assert [strings.find(text) for text in ("buckeroo", "plumless", "x")] == [2, 0, -1]
    assert strings.find_all(["é", "x"]).tolist() == [1, -1]


def test_commands_in_a_table_are_never_run(tmp_path):
    command = f"touch {tmp_path}/ran |"
    (tmp_path / "a.scp").write_text(f"a {command}\n")
    for path in (tmp_path / "a.scp", f"ark:{command}"):
        with pytest.raises(InputError, match="commands"):
            read_matrices(path)["a"]
    assert not (tmp_path / "ran").exists()


def test_a_named_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match="regular file"), open_binary(tmp_path / "fifo"):
        pass


def test_limits_on_lines_and_keys(tmp_path):
    for name in ("a.scp", "a.ark"):
        (tmp_path / name).write_text("x" * (MAX_LINE_LENGTH + 1))
        with pytest.raises(InputError, match="longer than"):
            read_matrices(tmp_path / name)


def test_a_long_listing_takes_little_more_memory_than_its_text(tmp_path):
    path = tmp_path / "a.scp"
    path.write_text("".join(f"utterance-{n:07} feats/raw.ark:{n}\n" for n in range(20_000)))
    tracemalloc.start()
    scp = ScpFile(path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2 * path.stat().st_size
    assert scp.location(scp.ids.find("utterance-0012345")).offset == 12345


def test_strings_moved_to_disk_read_the_same_and_free_their_memory(monkeypatch):
    monkeypatch.setattr("lfmmi.files.strings._MIN_BYTES_ON_DISK", 1000)
    texts = ["", *(f"{n} é{'x' * 200}" for n in range(5000))]
    tracemalloc.start()
    strings = Strings(texts)
    before = tracemalloc.get_traced_memory()[0]
    strings.move_to_disk()
    after = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert before - after > 1_000_000
    assert list(strings) == strings[:] == list(pickle.loads(pickle.dumps(strings))) == texts
    assert strings.find(texts[77]) == 77
