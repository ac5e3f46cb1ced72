"""An LM is compiled once, and the cache never changes what it says."""

import hashlib
import os
import random
import threading

import pytest

from lfmmi.errors import InputError
from lfmmi.files import array_file, digest
from lfmmi.files.cache import user_cache_dir
from lfmmi.lang.g2p import G2p
from lfmmi.lm import limits, load
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.load import read_word_lm
from lfmmi.lm.ngram import ArpaLm
from tests import commands

TEXT = ["ONE TWO THREE", "TWO ONE", "ONE TWO"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "text").write_text("\n".join(TEXT))
    estimate_lm(TEXT).write("lm.arpa")


def assert_right(lm):
    expected = estimate_lm(TEXT)
    assert (lm.vocabulary, lm.counts) == (expected.vocabulary, expected.counts)
    for words in (["ONE", "TWO"], ["THREE", "THREE", "ONE"]):
        assert lm.sentence_log_prob(words) == pytest.approx(expected.sentence_log_prob(words))


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called again"))


@pytest.mark.parametrize("name", ["text", "lm.arpa"])
def test_a_later_start_maps_the_model_and_reads_no_word(tmp_path, monkeypatch, name):
    read_word_lm(name)
    (tmp_path / name).rename(f"moved-{name}")
    with monkeypatch.context() as patch:
        forbid(patch, ArpaLm, "from_levels")
        lm = read_word_lm(f"moved-{name}")
    assert "vocabulary" not in vars(lm)
    assert_right(lm)


def test_the_order_of_a_text_s_model_is_part_of_its_key():
    assert [read_word_lm("text", order=order).order for order in (3, 2, 3)] == [3, 2, 3]


def test_a_change_is_noticed_with_the_size_and_time_restored(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "_MIN_BYTES_TO_REMEMBER", 0)
    path = tmp_path / "lm.arpa"
    read_word_lm(path)
    with monkeypatch.context() as patch:
        forbid(patch, digest.hashlib, "file_digest")
        assert_right(read_word_lm(path))
    before, changed = path.stat(), path.read_bytes().replace(b"ONE", b"SIX")
    with path.open("r+b") as file:
        file.write(changed)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "SIX" in read_word_lm(path).words


def test_a_file_that_changes_while_it_is_read_is_not_cached(tmp_path, monkeypatch):
    def hash_then_change(path):
        found = digest.content_digest(path)
        estimate_lm(["OTHER"]).write(path)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(load, "content_digest", hash_then_change)
        with pytest.raises(InputError, match="changed while"):
            read_word_lm("lm.arpa")
    estimate_lm(TEXT).write("lm.arpa")
    assert_right(read_word_lm("lm.arpa"))


def test_a_damaged_entry_is_rebuilt_even_if_its_time_is_restored():
    rng = random.Random(0)
    read_word_lm("lm.arpa")
    (entry,) = user_cache_dir().glob("lm-*")
    whole, status = entry.read_bytes(), entry.stat()
    for position in rng.sample(range(len(whole)), 20):
        flipped = whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]
        entry.write_bytes(rng.choice([flipped, whole[:position]]))
        os.utime(entry, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert_right(read_word_lm("lm.arpa"))
        assert entry.read_bytes() == whole


def test_a_remembered_digest_that_a_crash_zeroed_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(digest, "_MIN_BYTES_TO_REMEMBER", 0)
    (tmp_path / "file").write_bytes(b"content")
    digest.content_digest(tmp_path / "file")
    (entry,) = user_cache_dir().glob("digest-*")
    status = entry.stat()
    entry.write_bytes(bytes(status.st_size))
    os.utime(entry, (status.st_atime, status.st_mtime))
    assert digest.content_digest(tmp_path / "file") == hashlib.sha256(b"content").hexdigest()


def test_a_large_file_is_checked_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(array_file, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(array_file, "_CHECKED_BLOCKS", 8)
    array_file.save_arrays(estimate_lm(TEXT).state_dict(), "stored")
    assert_right(ArpaLm.from_state_dict(array_file.map_arrays("stored")))
    whole = (tmp_path / "stored").read_bytes()
    (tmp_path / "other").write_bytes(whole[:-200] + b"\xff" * 196 + whole[-4:])
    with pytest.raises(InputError, match="damaged"):
        array_file.map_arrays("other")


def test_no_cache_is_needed(monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_DIR", "text/cache")
    assert_right(read_word_lm("lm.arpa"))


@pytest.mark.parametrize("name", ["text", "lm.arpa"])
@pytest.mark.parametrize("prose", ["", "Made by hand.\n" * 9000], ids=["plain", "prose"])
def test_a_pipe_gives_what_its_file_does(tmp_path, name, prose):
    os.mkfifo("pipe")
    content = (prose if name == "lm.arpa" else "") + (tmp_path / name).read_text()
    writer = threading.Thread(target=(tmp_path / "pipe").write_text, args=[content], daemon=True)
    writer.start()
    assert_right(read_word_lm("pipe"))
    writer.join()


def test_what_cannot_fit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    header = "\\data\\\nngram 1=3\nngram 2={}\n\\1-grams:\n"
    (tmp_path / "huge.arpa").write_text(header.format(10**9))
    with monkeypatch.context() as patch:
        forbid(patch, load, "content_digest")
        with pytest.raises(InputError, match="the limit is 1,000,000,000"):
            read_word_lm("huge.arpa")
    (tmp_path / "large.arpa").write_text(header.format(10**8))
    monkeypatch.setattr(limits, "memory_limit", lambda: 10**9)
    with pytest.raises(InputError, match=r"needs over 3.2 GB of memory, and there are 1.0 GB"):
        read_word_lm("large.arpa")
    monkeypatch.setattr(limits, "memory_limit", lambda: 24_000)
    with pytest.raises(InputError, match="over 1,000 words"):
        estimate_lm(iter(lambda: "an endless text", None))


@pytest.mark.parametrize(
    ("controller", "name"), [("", "memory.max"), ("memory", "memory.limit_in_bytes")]
)
def test_the_cap_of_a_container_or_job_limits_the_memory(tmp_path, monkeypatch, controller, name):
    (tmp_path / "own").write_text(f"1:cpu:/\n0:{controller}:/job/step\n")
    step = tmp_path / controller / "job/step"
    step.mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text("5000000\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert limits.memory_limit() == 5_000_000


def test_g2p_is_trained_and_estimated_once(monkeypatch):
    lexicon = {"at": [["AE", "T"]], "tab": [["T", "AE", "B"]]}
    assert G2p.train(lexicon).pronounce("bat") == ("B", "AE", "T")
    with monkeypatch.context() as patch:
        forbid(patch, G2p, "_train")
        forbid(patch, ArpaLm, "from_levels")
        assert G2p.train(lexicon).pronounce("bat") == ("B", "AE", "T")
    assert G2p.train(lexicon | {"tab": [["T", "AE", "P"]]}).pronounce("bat") == ("P", "AE", "T")


def test_the_command_replaces_only_its_own_unchanged_output(tmp_path, capsys):
    for name in ("text", "lm.arpa"):  # The second looks like its output, and is not.
        (tmp_path / "other").write_text("SIX\n")
        before = (tmp_path / name).read_bytes()
        assert "--overwrite" in commands.refusal(capsys, "lm", "other", "--out", name)
        assert (tmp_path / name).read_bytes() == before
    assert "input" in commands.refusal(capsys, "lm", "text", "--out", "text", "--overwrite")
    commands.lfmmi("lm", "other", "--out", "lm.arpa", "--overwrite")
    commands.lfmmi("lm", "text", "--out", "lm.arpa")
    assert_right(ArpaLm.read("lm.arpa"))
    with open("lm.arpa", "a") as file:
        file.write("Edited.\n")
    assert "--overwrite" in commands.refusal(capsys, "lm", "text", "--out", "lm.arpa")


def test_the_command_writes_through_a_link_and_a_pipe_and_keeps_the_mode(tmp_path):
    commands.lfmmi("lm", "text", "--order", 1, "--out", "real.arpa")
    os.chmod("real.arpa", 0o600)
    os.symlink("real.arpa", "link.arpa")
    commands.lfmmi("lm", "text", "--out", "link.arpa")
    assert os.path.islink("link.arpa") and os.stat("real.arpa").st_mode & 0o777 == 0o600
    assert_right(ArpaLm.read("real.arpa"))
    os.mkfifo("pipe")
    descriptor = os.open("pipe", os.O_RDWR | os.O_NONBLOCK)
    commands.lfmmi("lm", "text", "--out", "pipe")
    assert os.read(descriptor, 1 << 16) == (tmp_path / "real.arpa").read_bytes()
    os.close(descriptor)
