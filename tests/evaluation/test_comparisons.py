import json

from lfmmi.cli.score import main
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.results import write_results

LONG = " ".join(f"w{number}" for number in range(60))
# The reference, and what the old and the new system heard.
TEXTS = {
    "same": ("a b", "a x", "a x"),
    "a_little_better": ("a b c", "a b x", "a b c"),
    "much_better": ("a b c", "", "a b c"),
    "worse": ("a b", "a b", "<b>x</b> y"),
    "long": (LONG, *(f"extra {LONG}".replace("w30", word) for word in ("w30", "oops"))),
}


def system(name, column):
    records = [Record(key, texts[0], texts[column], log_prob=-1.0) for key, texts in TEXTS.items()]
    return Result(Header("ctc", name), records)


def test_the_utterances_that_changed_most_are_stored_and_shown(tmp_path, capsys):
    write_results([system("old", 1), system("new", 2)], tmp_path)
    (stored,) = json.loads((tmp_path / "metrics.json").read_text())["comparisons"]
    assert stored["baseline"] == "new"
    assert [change["id"] for change in stored["most_improved"]] == ["worse", "long"]
    assert [change["id"] for change in stored["most_worsened"]] == [
        "much_better",
        "a_little_better",
    ]
    page = (tmp_path / "report.html").read_text()
    assert "much_better" in page and "&lt;b&gt;x" in page and ">same<" not in page

    main([str(tmp_path)])
    improved, worsened = capsys.readouterr().out.split("Most improved:\n")[1].split("Most worsened")
    assert improved.splitlines()[:4] == [
        "  much_better: from 3 errors to 0",
        "    reference  a b c",
        "    baseline   (no words)",
        "    system     a b c",
    ]
    assert "reference  ... w28 w29 w30 w31" in worsened
    assert "system     ... w28 w29 oops w31" in worsened
    assert max(map(len, worsened.splitlines())) <= 80
