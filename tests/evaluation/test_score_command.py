import json

import numpy as np
import pytest

from lfmmi.cli.score import main
from lfmmi.errors import InputError
from lfmmi.evaluation.examples import Example
from lfmmi.evaluation.passes.outputs import join_outputs, output_writer
from lfmmi.evaluation.results import write_results
from lfmmi.metrics import WordErrorRate
from tests.evaluation.generated import result, write_kaldi_text, write_lines


@pytest.fixture
def texts(tmp_path):
    return [
        write_kaldi_text(tmp_path / "ref", result().records, "reference"),
        write_kaldi_text(tmp_path / "hyp", result().records[::-1], "hypothesis"),
        write_kaldi_text(tmp_path / "better", result(0.25).records, "hypothesis"),
    ]


def test_counts_are_those_of_compute_wer(texts, capsys):
    # Kaldi 5.5.1172's lines for these files; for the CER, with a space between characters.
    main(["--ref", texts[0], "--hyp", texts[1]])
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "%WER 28.30 [ 163 / 576, 55 ins, 54 del, 54 sub ]",
        "%CER 22.22 [ 412 / 1854, 99 ins, 235 del, 78 sub ]",
        "%SER 73.33",
    ]
    metric = WordErrorRate()
    for record in result().records:
        metric.update(record.hypothesis, record.reference)
    assert (metric.insertions, metric.deletions, metric.substitutions) == (55, 54, 54)


def test_kaldis_own_experiment(shared, capsys):
    root = shared / "kaldi_exp"
    main(["--ref", f"{root}/data/test/text", "--hyp", f"{root}/expected/test_hyp.txt"])
    assert (root / "expected/test_wer.txt").read_text().splitlines()[0] in capsys.readouterr().out


def test_the_bootstrap_agrees_with_compute_wer_bootci(texts, run_json):
    scored = run_json(main, "--ref", texts[0], "--hyp", *texts[1:])
    intervals = [row["wer_interval"] for row in scored["results"]]
    np.testing.assert_allclose(intervals, [[24.99, 31.60], [21.28, 28.37]], atol=0.3)
    (comparison,) = scored["comparisons"]
    assert comparison["probability_of_improvement"] == pytest.approx(0.9233, abs=0.01)
    assert comparison["difference"] == pytest.approx(100 * (143 - 163) / 576)
    assert comparison["interval"][0] < comparison["difference"] < 0 < comparison["interval"][1]


def test_no_errors_give_no_interval(texts, run_json):
    scored = run_json(main, "--ref", texts[0], "--hyp", texts[0], texts[0])
    assert (scored["results"][0]["wer"], scored["results"][0]["wer_interval"]) == (0, None)
    assert scored["comparisons"][0]["probability_of_improvement"] is None


def test_resampling_speakers_sees_that_their_errors_go_together(tmp_path, run_json):
    ref = write_lines(tmp_path / "ref", [f"u{n} a" for n in range(100)])
    hyp = write_lines(tmp_path / "hyp", [f"u{n} {'ab'[n % 2]}" for n in range(100)])
    speakers = write_lines(tmp_path / "utt2spk", [f"u{n} s{n % 2}" for n in range(100)])
    arguments = ["--ref", ref, "--hyp", hyp, "--resample", "speakers"]
    (row,) = run_json(main, *arguments, "--utt2spk", speakers)["results"]
    assert row["wer_interval"] == [0, 100]
    assert [counts["wer"] for counts in row["speakers"].values()] == [0, 100]
    with pytest.raises(InputError, match="--utt2spk"):
        main(arguments)


def test_a_missing_hypothesis_is_never_passed_over(tmp_path, run_json, caplog):
    ref = write_lines(tmp_path / "ref", ["a x", "b y y y"])
    arguments = ["--ref", ref, "--hyp", write_lines(tmp_path / "hyp", ["a x", "extra z"])]
    with pytest.raises(InputError, match="such as b"):
        main(arguments)
    (empty,) = run_json(main, *arguments, "--missing", "empty")["results"]
    (skip,) = run_json(main, *arguments, "--missing", "skip")["results"]
    assert (empty["wer"], empty["skipped"], skip["wer"], skip["skipped"]) == (75, 0, 0, 1)
    assert "such as extra" in caplog.text


@pytest.mark.parametrize(("word", "cause"), [("É", "letter case"), ("e\u0301", "")])
def test_other_spellings_are_no_errors(tmp_path, caplog, run_json, word, cause):
    ref, hyp = write_lines(tmp_path / "ref", ["a é"]), write_lines(tmp_path / "hyp", [f"a {word}"])
    assert run_json(main, "--ref", ref, "--hyp", hyp)["results"][0]["wer"] == 0
    assert cause in caplog.text


def test_stored_records_give_every_file_again(tmp_path, capsys):
    results = [result(0.3, "z.ckpt"), result(0.1, "a.ckpt")]
    rng = np.random.default_rng(0)
    results[0].examples = [Example("u001", rng.normal(size=(9, 4)), rng.dirichlet([1] * 3, 5))]
    write_results(results, tmp_path / "first")
    main([str(tmp_path / "first"), "--out", str(tmp_path / "again"), "--by-speaker"])
    assert "a.ckpt against z.ckpt" in capsys.readouterr().out
    files = [p.relative_to(tmp_path / "first") for p in (tmp_path / "first").rglob("*.[hjt]*")]
    assert len(files) == 12
    for name in files:
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()


def test_priors_of_outputs_that_several_ranks_stored(tmp_path):
    write_results([result()], tmp_path)
    arguments = [str(tmp_path), "--priors", str(tmp_path / "priors")]
    with pytest.raises(InputError, match="save_outputs"):
        main(arguments)
    for rank, rows in enumerate([[[0.5, 0.5]] * 3, [[0.1, 0.9]], None]):
        with output_writer(tmp_path, rank) as write:
            if rows:
                write(f"u{rank}", np.log(rows) + 100 * rank)
    join_outputs(tmp_path, 3)
    main(arguments)
    priors = (tmp_path / "priors").read_text().split()[1:-1]
    assert list(map(float, priors)) == pytest.approx([0.4, 0.6], abs=1e-5)
    assert sorted(path.name for path in tmp_path.glob("outputs*")) == ["outputs.ark", "outputs.scp"]


def test_text_can_be_normalised(tmp_path, run_json, caplog):
    ref = write_lines(tmp_path / "ref", ["a Hello, [noise] World!", "b It\u2019s two"])
    texts = ["--ref", ref, "--hyp", write_lines(tmp_path / "hyp", ["a hello world", "b it's to"])]
    assert run_json(main, *texts)["results"][0]["wer"] == 80 and "--normalize" in caplog.text
    assert run_json(main, *texts, "--normalize")["results"][0]["wer"] == 25
    write_results([result()], tmp_path / "eval")
    assert run_json(main, tmp_path / "eval", "--normalize")["results"][0]["word_ppl"] is None
    with pytest.raises(InputError, match="would be replaced"):
        main([str(tmp_path / "eval"), "--normalize", "--out", str(tmp_path / "eval")])


def test_the_mixed_rate_counts_characters_only_where_there_are_no_spaces(tmp_path, capsys):
    ref = write_lines(tmp_path / "ref", ["a 我想要coffee please", "b カメラ ok <unk>"])
    hyp = write_lines(tmp_path / "hyp", ["a 我 要 toffee please", "b カメ ラ ok"])
    main(["--ref", ref, "--hyp", hyp])
    lines = capsys.readouterr().out.splitlines()
    assert "%MER 30.00 [ 3 / 10, 0 ins, 2 del, 1 sub ]" in lines
    assert "%CER 14.29 [ 3 / 21, 0 ins, 2 del, 1 sub ]" in lines


def test_the_cers_interval_is_the_wers_of_spaced_out_characters(texts, tmp_path, run_json):
    (row,) = run_json(main, "--ref", texts[0], "--hyp", texts[1])["results"]
    assert (row["mer"], row["mer_interval"]) == (row["wer"], row["wer_interval"])
    ref, hyp = (
        write_lines(
            tmp_path / field, [f"{r.id} {' '.join(vars(r)[field])}" for r in result().records]
        )
        for field in ("reference", "hypothesis")
    )
    (spaced,) = run_json(main, "--ref", ref, "--hyp", hyp)["results"]
    assert row["cer_interval"] == spaced["wer_interval"] != row["wer_interval"]


def test_the_tests_against_the_best_are_stored(texts, tmp_path, run_json):
    arguments = ["--ref", texts[0], "--hyp", *texts[1:], "--against", "best"]
    (test,) = run_json(main, *arguments, "--out", tmp_path / "out")["comparisons"]
    assert (test["baseline"], test["system"]) == (texts[2], texts[1]) and test["difference"] > 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["comparisons"] == [test]
    assert "WER difference +3.47" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("said", "heard", "wer"),
    [("Ann ran", "ANN RAN", 0), ("ann ran", "Ann ran", 0), ("Ann ran", "Ann Ran", 50)],
)
def test_case_counts_only_if_both_files_have_both(tmp_path, run_json, said, heard, wer):
    ref = write_lines(tmp_path / "ref", [f"a {said}"])
    hyp = write_lines(tmp_path / "hyp", [f"a {heard}"])
    assert run_json(main, "--ref", ref, "--hyp", hyp)["results"][0]["wer"] == wer
