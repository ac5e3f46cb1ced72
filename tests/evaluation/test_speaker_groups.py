import shutil

import pytest

from lfmmi.cli.score import main
from tests.commands import lfmmi, metrics
from tests.evaluation.generated import write_lines


def test_every_spk2_file_breaks_the_wer_down(tmp_path, run_json, caplog, capsys):
    ref = write_lines(tmp_path / "text", ["1 a b", "2 a b", "3 a b c d", "4 a"])
    hyp = write_lines(tmp_path / "hyp", ["1 a b", "2 a", "3 x y z d", "4 a"])
    speakers = write_lines(tmp_path / "utt2spk", ["1 ann", "2 eve", "3 bob", "4 kim"])
    write_lines(tmp_path / "spk2gender", ["ann f", "bob m", "eve f", "absent x"])
    write_lines(tmp_path / "spk2accent", ["ann New  York", "bob <i>", "eve <i>", "kim <i>"])
    write_lines(tmp_path / "spk2age", ["ann 30", "ann 31"])
    for ignored in ("spk2utt", "spk2gender.bak"):
        write_lines(tmp_path / ignored, ["ann 1"])
    arguments = ["--ref", ref, "--hyp", hyp, "--utt2spk", speakers]
    groups = run_json(main, *arguments, "--out", tmp_path / "out")["results"][0]["speaker_groups"]
    rates = {name: {key: row["wer"] for key, row in rows.items()} for name, rows in groups.items()}
    assert rates == {
        "gender": {"f": 25, "m": 75, "(not listed)": 0},
        "accent": {"New York": 0, "<i>": pytest.approx(400 / 7)},
    }
    assert "not broken down by spk2age" in caplog.text and "spk2age:2" in caplog.text
    page = (tmp_path / "out/report.html").read_text()
    assert "WER by gender" in page and "WER by accent" in page and "<i>" not in page
    main([*arguments, "--by-speaker"])
    assert "gender f 25.00% 4 words" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_an_evaluation_stores_the_groups_of_all_its_directories(shared, tmp_path, run_json):
    for name, gender in (("ann", "f"), ("bob", "m")):
        (folder := tmp_path / name).mkdir()
        shutil.copyfile(shared / "faults/empty-audio-flatters-wer/u0.flac", folder / "u.flac")
        write_lines(folder / "wav.scp", [f"{name}-1 {folder}/u.flac"])
        write_lines(folder / "text", [f"{name}-1 ONE"])
        write_lines(folder / "utt2spk", [f"{name}-1 {name}"])
        write_lines(folder / "spk2gender", [f"{name} {gender}"])
    sets = f"data.test=[{tmp_path}/ann,{tmp_path}/bob]"
    out = tmp_path / "out"
    lfmmi(
        "evaluate", f"checkpoint={shared}/faults/digits.ckpt", "data=auto", sets, f"out_dir={out}"
    )
    found = metrics(out)
    assert found["speaker_groups"]["gender"]["m"] == found["speakers"]["bob"]
    assert list(found["speaker_groups"]["gender"]) == ["f", "m"]
    assert run_json(main, out)["results"][0]["speaker_groups"] == found["speaker_groups"]
