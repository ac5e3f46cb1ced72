import bz2
import gzip
import lzma
import random

import pytest

from lfmmi.cli.lm import main
from lfmmi.errors import InputError
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.load import read_word_lm
from lfmmi.lm.ngram import ArpaLm
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import make_search
from tests import commands

SENTENCES = ["ONE TWO THREE", "TWO ÉTÉ", "ONE TWO", "-1.5 IS COLD"]
TEXT = "".join(f"{line}\n" for line in SENTENCES).encode()
PACKERS = {"": bytes, ".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_bytes(TEXT)
    estimate_lm(SENTENCES).write("expected.arpa")


def scores(lm):
    sentences = [line.split() for line in [*SENTENCES, "THREE ONE"]]
    return [*lm.counts, *map(lm.sentence_log_prob, sentences)]


def assert_same(lm, other):
    assert lm.vocabulary == other.vocabulary
    assert scores(lm) == pytest.approx(scores(other), rel=1e-5)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_text_gives_a_compressed_model(tmp_path, suffix):
    saved = b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n\r\n").rstrip()
    (tmp_path / f"a{suffix}").write_bytes(PACKERS[suffix](saved))
    commands.lfmmi("lm", f"a{suffix}", "--out", f"out{suffix}")
    magic = PACKERS[suffix](b"\\data")[:2]
    assert (tmp_path / f"out{suffix}").read_bytes().startswith(magic)
    for path in (f"a{suffix}", f"out{suffix}"):
        assert_same(read_word_lm(path), estimate_lm(SENTENCES))


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2"])
def test_damaged_compression_is_named(tmp_path, suffix):
    for data in (TEXT, PACKERS[suffix](TEXT)[:-9]):
        (tmp_path / f"a{suffix}").write_bytes(data)
        with pytest.raises(InputError, match=f"a{suffix}: damaged"):
            read_word_lm(f"a{suffix}")


def test_transcripts_lose_their_ids(tmp_path, caplog):
    names = ["kaldi/text", "part/19/198/19-198.trans.txt", "part/26/495/26-495.trans.txt", "ids"]
    for index, (name, line) in enumerate(zip(names, SENTENCES, strict=True)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"u{index}\t{line}\n", encoding="utf-8")
    sources = [f"--transcripts={name}" for name in ("kaldi", "part", "ids")]
    commands.lfmmi("lm", "text", *sources, "--out", "lm.arpa", "--order", 2, "--max-ngrams", 12)
    assert_same(ArpaLm.read("lm.arpa"), estimate_lm(SENTENCES * 2, 2, max_ngrams=12))
    assert "an id" not in caplog.text
    (tmp_path / "ids").write_text("u1 A\nu2 B\nu3 A\n")
    assert_same(read_word_lm("ids"), estimate_lm(["A", "B", "A"]))
    assert "ids: each line starts with an id, such as u1" in caplog.text
    for lines in (["1st floor", "2nd floor", "30 steps"], ["A1", "B2", "C3"]):
        (tmp_path / "words").write_text("\n".join(lines))
        assert_same(read_word_lm("words"), estimate_lm(lines))


def test_a_lexicon_limits_the_vocabulary(tmp_path, capsys):
    (tmp_path / "lexicon").write_text("one W AH N\ntwo T UW\nten T EH N\n")
    commands.lfmmi("lm", "text", "--lexicon", "lexicon", "--out", "lm.arpa")
    assert ArpaLm.read("lm.arpa").words == ["ONE", "TWO"]
    assert "Dropped 5 of 7 distinct words as OOV, 50.00%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words", [";;;\none W AH N\nzebra Z IY B R AH\n<unk> SPN\n", "one\nzebra\n<unk>\n"]
)
def test_a_lexicon_or_list_adds_its_words_in_the_text_s_case(tmp_path, words):
    (tmp_path / "lexicon").write_text(words)
    commands.lfmmi("lm", "text", "--add-words", "lexicon", "--out", "lm.arpa")
    assert set(ArpaLm.read("lm.arpa").words) == {*ArpaLm.read("expected.arpa").words, "ZEBRA"}


def test_added_words_outlast_a_stray_case_and_a_lexicon_that_lacks_them(tmp_path):
    (tmp_path / "book").write_text("ONE TWO\nCHAPTER iv\n")
    (tmp_path / "base").write_text("ONE W AH N\n")
    (tmp_path / "more").write_text("one W AH N\nzebra Z IY B R AH\n")
    commands.lfmmi("lm", "book", "--lexicon", "base", "--add-words", "more", "--out", "lm.arpa")
    assert set(ArpaLm.read("lm.arpa").words) - {"<s>", "</s>"} == {"ONE", "ZEBRA"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("text txet", "txet: cannot be read"),
        ("text empty", "empty: holds no words"),
        ("expected.arpa", "an ARPA file, not a text"),
        ("--transcripts folder", "holds neither"),
        ("text --lexicon lexicon", "none of the text's words"),
        ("text --lexicon lexicon --add-words lexicon", "none of the text's words"),
        ("text --add-words noxicel", "noxicel: cannot be read"),
        ("text --order 0", "at least 1"),
        ("text --max-ngrams 0", "at least 1"),
        ("text --out ./text", "also an input"),
        ("text --out folder", "is a folder"),
    ],
)
def test_the_command_names_mistakes(tmp_path, capsys, arguments, message):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "lexicon").write_text("UN AH N\n")
    assert message in commands.refusal(capsys, "lm", "--out", "lm.arpa", *arguments.split())
    assert not (tmp_path / "lm.arpa").exists()


def test_no_piece_of_an_arpa_file_is_taken_for_text(tmp_path):
    rng, whole = random.Random(0), (tmp_path / "expected.arpa").read_bytes()
    cuts = [rng.randrange(6, len(whole) - 6) for _ in range(40)]
    body = b"".join(line for line in whole.splitlines(True) if line[:1] == b"-")
    damaged = [*(whole[:cut] for cut in cuts), *(whole[cut:] for cut in cuts), body, b""]
    for data in [
        *damaged,
        b"mmap lm http://\0\1",
        gzip.compress(TEXT),
        TEXT.decode().encode("utf-16"),
    ]:
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(InputError, match=r"^model"):
            read_word_lm("model")
    (tmp_path / "cut.arpa").write_text("Prose, before the model began")
    with pytest.raises(InputError, match="not an ARPA file"):
        read_word_lm("cut.arpa")
    (tmp_path / "model").write_bytes(b"Long prose.\n" * 9000 + whole)
    assert_same(read_word_lm("model"), estimate_lm(SENTENCES))


@pytest.mark.slow
def test_decode_lm_may_be_a_text(tmp_path, tiny, caplog):
    (tmp_path / "text").write_text("One, two; one.\n“Two!”\n", encoding="utf-8")
    brief = ["trainer.max_steps=1", "augment.speeds=[1.0]", "loader.train_subset=4", "run_dir=run"]
    decode = ["decode.lm=text", "decode.lm_order=2"]
    commands.lfmmi("train", *tiny, *commands.SMALL_ENCODER, *brief, *decode)
    stored = load_checkpoint("run/final.ckpt")
    assert_same(stored.word_lm, estimate_lm(["ONE TWO ONE", "TWO"], 2))

    (tmp_path / "other").write_text("SIX ONE\n")
    search = make_search(stored, stored.network, {"lm": "other", "lm_order": 1})
    assert sorted(search._graph.words) == ["ONE", "SIX"]
    assert "a 1-gram LM" in caplog.text and "no effect" not in caplog.text


def test_a_file_in_a_lexicons_folder_is_an_input(tmp_path):
    (tmp_path / "dict").mkdir()
    (lexicon := tmp_path / "dict/lexicon.txt").write_text("A AH\n")
    with pytest.raises(InputError, match="also an input"):
        main(["text", "--lexicon", "dict", "--out", str(lexicon), "--overwrite"])
