import shutil
from contextlib import chdir
from unittest import mock

import pytest

from lfmmi.data.sources.lhotse import columns, manifests, reader
from lfmmi.data.sources.request import Request
from lfmmi.errors import InputError
from tests.data.makers import cut, manifest


@pytest.mark.parametrize("prefix", ["", "./"])
def test_a_manifest_is_read_once_until_it_or_its_audio_moves(tmp_path, monkeypatch, prefix):
    monkeypatch.setattr(columns, "_WORTH_CACHING", 0)
    (folder := tmp_path / "corpus").mkdir()
    entries = [cut(folder, key, text) for key, text in (("a", "één"), ("b b", "two"), ("c", None))]
    for entry in entries:
        source = entry["recording"]["sources"][0]
        source["source"] = prefix + source["source"].removeprefix(f"{folder}/")
    path = manifest(folder / "cuts.jsonl", entries)

    def read(**options):
        with mock.patch.object(reader, "vet", side_effect=reader.vet) as parsed:
            split = manifests.read_manifests("train", path, Request(tmp_path / "cache"), **options)
        audio = [each.fingerprint() for each in split.audio]
        said = [list(each) for each in (split.ids, split.texts, split.speakers, split.origins)]
        return parsed.call_count, [*said, audio, split.skipped]

    with chdir(tmp_path):
        parsed, first = read()
        assert parsed == 3 and first[0] == ["a", "b_b"] and first[-1][0].id == "c"
        assert read() == (0, first)

        (stored,) = tmp_path.glob("cache/manifests/*.npz")
        stored.write_bytes(stored.read_bytes().replace(b"two", b"tow"))
        assert read() == (3, first)

        for audio in set(folder.iterdir()) - {path}:
            shutil.move(audio, tmp_path)
        parsed, moved = read()
        assert parsed == 3 and moved[-2] != first[-2] and "missing" not in str(moved)
        assert read() == (0, moved)

        manifest(path, entries[:1])
        assert read()[1][0] == ["a"]

        entries[0]["recording"]["sources"][0].update(type="command", source="cat a.wav")
        manifest(path, entries[:1])
        assert read(allow_pipes=True)[0] == 1
        with pytest.raises(InputError, match="allow_pipes"):
            read()
