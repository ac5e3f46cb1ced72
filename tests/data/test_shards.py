import shutil
import threading

import numpy as np
import pytest

from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.errors import InputError
from lfmmi.files.cache import locked
from tests.data.makers import damaged


def build(folder, texts, made, *, fail_at=None, recipe="", jobs=1):
    def make(row):
        if row == fail_at:
            raise InputError(f"row {row} is bad")
        made.append(texts[row])
        return ShardRecord(texts[row].encode(), len(texts[row]))

    shards = Shards.of((text.lower() for text in texts), texts, 4)
    return Records(shards.bounds, shards.paths(folder, recipe), make, jobs=jobs)


def contents(records):
    return [records.read(row).decode() for row in range(len(records))]


TEXTS = [f"text {number}" for number in range(60)]


def test_only_what_has_changed_is_made_again(tmp_path):
    records = build(tmp_path, TEXTS, [])
    assert contents(records) == TEXTS == [payload.decode() for payload in records]
    for texts, recipe, expected in [
        (TEXTS, "", range(1)),
        (["new", *TEXTS], "", range(1, 15)),
        ([*TEXTS[:30], TEXTS[30].upper(), *TEXTS[31:]], "", range(1, 13)),
        (TEXTS, "other settings", [60]),
    ]:
        made = []
        assert contents(build(tmp_path, texts, made, recipe=recipe)) == texts
        assert len(made) in expected


@pytest.mark.parametrize("jobs", [1, 2])
def test_interrupted_work_resumes_and_its_error_arrives_plain(tmp_path, jobs):
    with pytest.raises(InputError, match=r"^row 50 is bad$"):
        build(tmp_path, TEXTS, [], fail_at=50, jobs=jobs)
    made = []
    assert contents(build(tmp_path, TEXTS, made)) == TEXTS
    assert TEXTS[50] in made and not set(made) & set(TEXTS[:38])


def test_a_shard_that_another_process_holds_is_left_until_last(tmp_path):
    first = Shards.of(TEXTS, TEXTS, 4).paths(tmp_path, "")[0]
    made, results = [], []
    other = threading.Thread(target=lambda: results.append(build(tmp_path, TEXTS, made)))
    with locked(first):
        other.start()
        while TEXTS[-1] not in made and other.is_alive():
            other.join(0.01)
        assert TEXTS[0] not in made
    other.join()
    assert contents(results[0]) == TEXTS and len(made) == len(TEXTS)


def test_a_damaged_shard_is_made_again_or_refused(tmp_path):
    texts = TEXTS[:1]
    build(tmp_path, texts, [])
    (path,) = tmp_path.glob("*.shard")
    data, random = path.read_bytes(), np.random.default_rng(0)
    for _ in range(100):
        path.write_bytes(damaged(data, random))
        try:
            records = build(tmp_path, texts, [])
            assert contents(records) == texts and records.lengths.tolist() == [6]
        except InputError as error:
            assert str(path) in str(error)


def test_a_shard_removed_in_use_is_named(tmp_path):
    records = build(tmp_path / "cache", TEXTS[:1], [])
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(InputError, match="Run again"):
        records.read(0)
