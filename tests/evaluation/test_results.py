import json
import math
import random
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

from lfmmi.errors import InputError
from lfmmi.evaluation.examples import Example, read_examples
from lfmmi.evaluation.folder import result_dirs
from lfmmi.evaluation.records import Header, Record, Result, read_records
from lfmmi.evaluation.report.curves import plot_curves, read_curves
from lfmmi.evaluation.results import write_results
from lfmmi.evaluation.summary import compute_metrics
from lfmmi.evaluation.tables import print_table
from tests.evaluation import generated

pytestmark = pytest.mark.filterwarnings("error")


def chain_result():
    records = [
        Record("b", "x y z", "x z", "ann", -2.0, -4.0, frames=10, unknown_tokens=1),
        Record("a", "y", "y", "bob", -1.0, -2.0, frames=20),
        Record("c", "q r", "", "bob", -math.inf, frames=5),
    ]
    example = Example("a", np.arange(12.0).reshape(6, 2), np.eye(3), ["<blank>", "y", "y"])
    return Result(Header("chain", "m.ckpt", skipped={"d": "no audio"}), records, [example])


def test_an_impossible_utterance_counts_in_the_wer_alone(tmp_path):
    write_results([chain_result()], tmp_path)
    figures = json.loads((tmp_path / "metrics.json").read_text())
    expected = {"wer": 50, "log_prob": -0.1, "word_ppl": math.e, "word_ppl1": math.exp(1.5)}
    expected |= {"utterances": 3, "words": 6, "skipped": 2, "unknown_rate": 25, "token_ppl": None}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert (tmp_path / "hyp.txt").read_text() == "a y\nb x z\nc\n"


def test_words_that_were_lost_before_the_search_are_counted_and_named(tmp_path):
    records = [
        Record("a", "x Zork Zork", "x y y", log_prob=-1.0, frames=2, oov_words=["Zork", "Zork"]),
        Record("b", "x", "", oov_words=[], no_audio="empty audio"),
    ]
    (metrics,) = write_results([Result(Header("ctc"), records)], tmp_path)
    assert [metrics[key] for key in ("wer", "oov_words", "oov_rate", "no_audio")] == [75, 2, 50, 1]
    page = (tmp_path / "report.html").read_text()
    assert "cannot produce 2 of the 4 reference words" in page and "empty audio" in page
    assert "The commonest: Zork" in page
    assert read_records(tmp_path / "records.jsonl").records == records


def test_undefined_figures_are_null_and_explained(tmp_path, capsys):
    unnormalised = chain_result()
    unnormalised.header.no_perplexity = "the graphs were imported"
    results = [
        unnormalised,
        Result(Header("ctc", "[bold]empty"), []),
        Result(Header("ctc", "silence"), [Record("a", "", "x", log_prob=-1e6, frames=1)]),
        Result(
            Header("lm", "lm", takes_audio=False),
            [Record("a", "x", log_prob=-2.0, frames=2, tokens=1)],
        ),
    ]
    rows = write_results(results, tmp_path)
    assert [row["word_ppl"] for row in rows] == [None, None, None, math.e]
    assert [row["wer"] for row in rows] == [50, None, None, None]
    assert [row["log_prob"] for row in rows] == [-0.1, None, -1e6, -1]
    assert not (tmp_path / "lm/hyp.txt").exists()
    print_table(rows)
    printed = capsys.readouterr().out
    assert "No perplexity: the graphs were imported." in printed and "No WER" in printed
    assert printed.splitlines()[3].startswith("[bold]empty")


def test_the_order_of_the_records_changes_no_figure():
    result = generated.result()
    shuffled = Result(result.header, random.Random(0).sample(result.records, len(result.records)))
    assert compute_metrics(shuffled) == compute_metrics(result)


@pytest.mark.parametrize(
    ("pairs", "folders"),
    [
        ([("r/a.ckpt", "t")], ["."]),
        ([("a.ckpt", "dev"), ("a.ckpt", "../t")], ["dev", "t"]),
        ([("/r/a/f.ckpt", "x"), ("/r/b/f.ckpt", "y")], ["a-f/x", "b-f/y"]),
        ([("a.ckpt", "t"), ("a.ckpt", "t")], ["1", "2"]),
        ([("a", "x y"), ("a", "x_y")], ["x_y", "x_y/2"]),
    ],
)
def test_each_result_has_its_own_folder(tmp_path, pairs, folders):
    headers = [Header("ctc", *pair) for pair in pairs]
    assert result_dirs(tmp_path, headers) == [tmp_path / folder for folder in folders]


def test_stored_files_of_version_2(fixtures):
    result = read_records(fixtures / "records_v2.jsonl")
    assert [record.oov_words for record in result.records] == [[], ["z"], None]
    assert [record.no_audio for record in result.records] == [None, None, "empty audio"]
    (example,) = read_examples(fixtures / "examples_v2.npz", of_chain_model=True)
    assert example.id == "a" and (example.posteriors == np.eye(3)).all()


def test_stored_files_of_version_1(tmp_path, fixtures):
    assert read_records(fixtures / "records_v1.jsonl") == replace(chain_result(), examples=[])
    (example,) = read_examples(fixtures / "examples_v1.npz")
    assert example.id == "a" and (example.posteriors == np.eye(3)).all()
    assert not read_examples(fixtures / "examples_v1.npz", of_chain_model=True)

    text = (fixtures / "records_v1.jsonl").read_text()
    for damaged, message in [
        (text.replace('"version": 1', '"version": 3'), "Upgrade"),
        (text[: text.rindex("{")], "promises 4 lines"),
        (text.replace('"frames": 10', '"frames": "10"'), ":4: frames cannot be"),
        (text.replace('"id": "b"', '"id": "a"'), "two records"),
    ]:
        (tmp_path / "records").write_text(damaged)
        with pytest.raises(InputError, match=message):
            read_records(tmp_path / "records")
    np.savez(tmp_path / "newer.npz", index='{"version": 3}')
    with pytest.raises(InputError, match="Upgrade"):
        read_examples(tmp_path / "newer.npz")


@pytest.mark.parametrize(
    ("name", "read"), [("records_v1.jsonl", read_records), ("examples_v1.npz", read_examples)]
)
def test_damaged_files_give_our_error(tmp_path, fixtures, name, read):
    data, rng, refused = (fixtures / name).read_bytes(), random.Random(0), 0
    for _ in range(200):
        at = rng.randrange(len(data))
        tail = rng.choice([b"", bytes([rng.randrange(128)]) + data[at + 1 :]])
        (tmp_path / name).write_bytes(data[:at] + tail)
        try:
            read(tmp_path / name)
        except InputError:
            refused += 1
    assert refused > 100


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_is_self_contained_and_keeps_markup_as_text(tmp_path):
    names = ["id", "ref", "hyp", "speaker", "label", "skip", "why", "key", "value", "model", "data"]
    odd = {name: f"<blink>{name}&amp;\"'</svg>" for name in names}
    header = Header("ctc", odd["model"], odd["data"], skipped={odd["skip"]: odd["why"]})
    header.settings[odd["key"]] = odd["value"]
    record = Record(odd["id"], odd["ref"], odd["hyp"], odd["speaker"], -1.0, frames=2)
    example = Example(odd["id"], np.ones((4, 2)), np.eye(2), ["<blank>", odd["label"]])
    write_results([Result(header, [record], [example]), chain_result()], tmp_path)

    index = Page(tmp_path / "report.html")
    report = Page(tmp_path / index.addresses[0])
    assert not {"blink", "script"} & (index.tags | report.tags)
    assert all(any(text in shown for shown in report.texts) for text in odd.values())
    assert [address[:15] for address in report.addresses] == ["data:image/png;"]
    assert {"WER by speaker", "WER by length", "Commonest confusions"} < set(report.texts)


def test_curves_of_a_resumed_run(tmp_path):
    rows = ["val/word_ppl,step,train/log_prob", ",1,-3", "nan,2,-9", "7,2,-2", "5"]
    log = generated.write_lines(tmp_path / "log", rows)
    curves = read_curves(log)
    assert (curves["train/log_prob"], curves["val/word_ppl"]) == ({1: -3, 2: -2}, {2: 7})
    plot_curves(log, tmp_path / "curves.png")
    assert imread(tmp_path / "curves.png").std() > 0
    plot_curves(generated.write_lines(tmp_path / "empty", rows[:1]), tmp_path / "none.png")
    assert not (tmp_path / "none.png").exists()
