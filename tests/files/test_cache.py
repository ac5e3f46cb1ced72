import errno
import mmap
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.files.cache import cache_key, get_or_make, user_cache_dir, user_cached


class Entry:
    """The three functions of a cached value, which count how often it is made."""

    def __init__(self, data=b"value"):
        self.data, self.made = data, 0

    def make(self):
        self.made += 1
        time.sleep(0.01)
        return self.data

    def save(self, value, path):
        path.write_bytes(value)

    def load(self, path):
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)  # Refuses an empty file.

    def at(self, path):
        return get_or_make(path, make=self.make, save=self.save, load=self.load)

    def cached(self):
        return user_cached("lm", [self.data], make=self.make, save=self.save, load=self.load)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries():
    return sorted(user_cache_dir().glob("lm-*"))


def test_many_callers_make_an_entry_once(tmp_path):
    entry = Entry()
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(entry.at, [tmp_path / "new" / "entry"] * 4))
    assert [bytes(value) for value in values] == [b"value"] * 4
    assert entry.made == 1


def test_a_damaged_entry_is_made_again_with_one_warning(tmp_path, caplog):
    (tmp_path / "entry").touch()
    assert Entry().at(tmp_path / "entry") == b"value"
    assert (tmp_path / "entry").read_bytes() == b"value"
    assert caplog.text.count("is damaged") == 1


def test_an_outdated_entry_is_made_again_in_silence(tmp_path, caplog):
    (tmp_path / "entry").write_bytes(b"old")
    entry = Entry()
    entry.load = lambda path: None
    assert entry.at(tmp_path / "entry") == b"value"
    assert not caplog.text


def test_keys_tell_sources_apart():
    large = np.zeros(5000)
    changed = large.copy()
    changed[2500] = 1  # Which `repr` would not show.
    sources = [["ab", "c"], ["a", "bc"], [b"ab", b"c"], [b"a", b"bc"], [large], [changed], [None]]
    assert len({cache_key(source) for source in sources}) == len(sources)
    assert cache_key([large]) == cache_key([large.copy()])


def test_the_users_cache_is_private_and_its_maker_gets_the_mapped_file(root):
    entry = Entry()
    assert isinstance(entry.cached(), mmap.mmap)
    assert (bytes(entry.cached()), entry.made) == (b"value", 1)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (root, user_cache_dir(), *entries())]
    assert modes == [0o700, 0o700, 0o600]


def test_a_changed_byte_is_noticed_though_the_file_would_load():
    Entry().cached()
    entries()[0].write_bytes(b"velue")
    assert bytes(Entry().cached()) == b"value"


def test_the_least_recently_used_goes_first_and_stays_mapped(root, monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_GB", "250e-9")
    first, second, third = (Entry(letter * 100) for letter in (b"a", b"b", b"c"))
    first.cached()
    mapped = second.cached()
    users_files = [root / entries()[0].name, user_cache_dir() / "notes.txt"]
    for path in users_files:
        path.write_bytes(b"x" * 1000)
    first.cached()
    third.cached()
    assert {path.read_bytes() for path in entries()} == {first.data, third.data}
    assert bytes(mapped) == second.data
    assert all(path.exists() for path in users_files)


def test_an_entry_over_the_limit_is_used_and_evicts_no_other(monkeypatch, caplog):
    monkeypatch.setenv("LFMMI_CACHE_GB", "250e-9")
    Entry().cached()
    assert bytes(Entry(b"x" * 300).cached()) == b"x" * 300
    assert [path.read_bytes() for path in entries()] == [b"value"]
    assert "LFMMI_CACHE_GB" in caplog.text


def test_a_cache_that_cannot_be_written_is_not_needed(root, caplog):
    root.touch()  # Unlike a permission, a file in the way also stops root.
    assert Entry().cached() == b"value"
    assert "LFMMI_CACHE_DIR" in caplog.text


def test_a_full_disk_costs_no_second_making_and_leaves_nothing(caplog):
    def fill(value, path):
        path.write_bytes(value[:2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    entry = Entry()
    entry.save = fill
    assert (entry.cached(), entry.made) == (b"value", 1)
    assert "No space left" in caplog.text
    assert not list(user_cache_dir().glob("*lm-*"))


def test_a_users_mistake_in_making_is_reported():
    def refuse():
        raise InputError("a bad LM")

    with pytest.raises(InputError, match="a bad LM"):
        user_cached("lm", [], make=refuse, save=Entry().save, load=Path.read_bytes)


@pytest.mark.parametrize("limit", ["ten", "-1", "inf"])
def test_a_bad_limit_is_refused(limit, monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_GB", limit)
    with pytest.raises(InputError, match="LFMMI_CACHE_GB"):
        Entry().cached()
