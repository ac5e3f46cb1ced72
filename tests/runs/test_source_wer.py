import pytest

from lfmmi.runs.source_wer import print_comparison


@pytest.mark.parametrize(
    ("words", "before", "after", "too_few"),
    [(9, 11.11, 44.44, True), (30, 100, 0, True), (500, 10, 9, True), (500, 30, 10, False)],
)
def test_the_comparison_says_when_its_words_are_too_few(words, before, after, too_few, capsys):
    print_comparison({"val": {"source_wer": before, "wer": after, "words": words}})
    lines = capsys.readouterr().out.splitlines()
    assert lines[3].split() == ["val", str(words), f"{before:.2f}", f"{after:.2f}"]
    assert lines[-1].startswith(f"val: {words} words are too few to tell") == too_few
