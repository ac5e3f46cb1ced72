import json
import shutil

import pytest

from lfmmi.cli.score import main as score
from lfmmi.errors import InputError
from lfmmi.evaluation.folder import check_folders, clear_folder, evaluation_outputs
from lfmmi.evaluation.records import Header, Record, Result, read_records
from lfmmi.evaluation.results import read_result, write_results
from tests.evaluation.generated import result, write_lines

HEADERS = [Header(None)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copied_without_marks(source, target):
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


@pytest.mark.parametrize("name", ["ref.txt", "metrics.json", "report.html", "records.jsonl"])
def test_a_users_file_stops_the_scoring_before_anything_is_written(tmp_path, name):
    write_results([result()], tmp_path / "eval")
    (out := tmp_path / "out").mkdir()
    (out / name).write_text('{"wer": 3}\n')
    before = contents(out)
    with pytest.raises(InputError, match=f"{name}: exists.*--overwrite"):
        score([str(tmp_path / "eval"), "--out", str(out)])
    assert contents(out) == before
    score([str(tmp_path / "eval"), "--out", str(out), "--overwrite"])
    assert (out / name).read_bytes() == (tmp_path / "eval" / name).read_bytes()


def test_a_copied_evaluation_is_still_one(tmp_path):
    results = [result(0.3, "a.ckpt"), result(0.1, "b.ckpt")]
    write_results(results, tmp_path / "first")
    copy = copied_without_marks(tmp_path / "first", tmp_path / "copy")
    write_results([result(0.0, "a.ckpt"), results[1]], copy)
    assert json.loads((copy / "a/metrics.json").read_text())["word_errors"]["deletions"] == 0


def test_an_evaluation_owns_only_the_optional_files_that_it_wrote(tmp_path):
    folder, outputs = tmp_path / "first", evaluation_outputs()
    outputs.write_text(folder / "sweep.json", "ours")
    for name in ("outputs.ark", "outputs.scp", "lat.ark", "words.txt"):
        (folder / name).write_text("the user's")
    write_results([result()], folder)
    copy = copied_without_marks(folder, tmp_path / "copy")
    with pytest.raises(InputError, match=r"lat\.ark: exists"):
        check_folders(outputs, copy, HEADERS, ["lattices"])
    clear_folder(outputs, copy)
    assert (copy / "outputs.ark").exists() and not (copy / "sweep.json").exists()


def test_an_evaluation_of_version_1_is_replaced(tmp_path, fixtures):
    shutil.copyfile(fixtures / "records_v1.jsonl", tmp_path / "records.jsonl")
    for name in ("hyp.txt", "ref.txt", "examples.npz", "lat.ark", "words.txt", "den.fst"):
        (tmp_path / name).touch()
    check_folders(evaluation_outputs(), tmp_path, HEADERS, ["lattices"])
    with pytest.raises(InputError, match=r"den\.fst: exists"):
        check_folders(evaluation_outputs(), tmp_path, HEADERS, ["save_graphs"])
    for name in ("outputs.ark", "outputs.scp"):
        (tmp_path / name).touch()
    clear_folder(evaluation_outputs(), tmp_path)
    assert not list(tmp_path.glob("outputs.*"))
    write_results([result()], tmp_path)
    assert len(read_records(tmp_path / "records.jsonl").records) == 120


def test_scoring_in_place_leaves_the_records_alone(tmp_path):
    write_results([result()], tmp_path)
    before = (tmp_path / "records.jsonl").stat()
    score([str(tmp_path), "--out", str(tmp_path), "--resample", "speakers"])
    assert json.loads((tmp_path / "metrics.json").read_text())["resampled"] == "speakers"
    assert (tmp_path / "records.jsonl").stat().st_ino == before.st_ino


def test_recordings_lie_beside_the_page_and_go_when_they_are_not_wanted(tmp_path):
    heard = Result(Header("ctc"), [Record("../a", "x", "y")], clips={"../a": b"the recording"})
    write_results([heard], tmp_path)
    (clip,) = [path for path, data in contents(tmp_path).items() if b"the recording" in data]
    page = (tmp_path / "report.html").read_text()
    assert f'src="{clip.relative_to(tmp_path)}"' in page and "data:audio" not in page
    assert read_result(tmp_path / "records.jsonl").clips == heard.clips
    write_results([Result(heard.header, heard.records)], tmp_path)
    assert not clip.parent.exists() and "<audio" not in (tmp_path / "report.html").read_text()


def test_no_absolute_path_is_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["/secret/a/run/final.ckpt", "/secret/b/run/final.ckpt", f"{tmp_path}/runs/x/y.ckpt"]
    results = [result(0.1, name) for name in [*names, "hf:/secret/models/w2v"]]
    results[0].header.settings = {"lm": "/secret/my lms/lm.arpa", "phrases": ["/secret/p", "AC/DC"]}
    rows = write_results(results, "out")
    shown = ["a/run/final.ckpt", "b/run/final.ckpt", "runs/x/y.ckpt", "hf:secret/models/w2v"]
    assert [row["checkpoint"] for row in rows] == shown
    for data in contents(tmp_path).values():
        assert b'"/' not in data and b">/" not in data and b" /secret" not in data
    (header,) = [
        header
        for path in tmp_path.rglob("records.jsonl")
        if (header := read_records(path).header).settings
    ]
    assert header.settings == {"lm": "lm.arpa", "phrases": ["p", "AC/DC"]}


def test_the_reports_of_text_files_name_no_absolute_path(tmp_path):
    ref, *hyps = (write_lines(tmp_path / name, [f"u {name}"]) for name in ("ref", "one", "two"))
    score(["--ref", ref, "--hyp", *hyps, "--out", str(tmp_path / "out")])
    pages = [path.read_text() for path in tmp_path.rglob("report.html")]
    assert len(pages) == 3 and not any(str(tmp_path.parent) in page for page in pages)
