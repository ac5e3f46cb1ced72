import io
import math

import pytest
import sentencepiece
import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.cli.perplexity import main
from lfmmi.errors import InputError
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.results import write_results
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.checkpoint import System, save_checkpoint
from tests.evaluation.generated import sentences, write_lines

COUNTS = ["--tokens", "1300", "--words", "1000", "--sentences", "100"]
SPLIT = "a@@ b@@ c d@@ e f g h i j k l m"  # 10 words in 13 tokens.


@pytest.fixture
def text(tmp_path):
    return write_lines(tmp_path / "text", sentences(2, 30))  # 124 words.


@pytest.mark.parametrize("source", ["loss", "token-ppl", "returnn", "records"])
def test_worked_example(tmp_path, capsys, source):
    split = write_lines(tmp_path / "split", [SPLIT] * 100)
    scores = write_lines(tmp_path / "scores", ["{1: EpochData(1e-3, error={'dev_loss_ce': 3.0})}"])
    records = [Record(str(n), "w " * 10, log_prob=-42.0, frames=14, tokens=13) for n in range(100)]
    write_results([Result(Header("lm", takes_audio=False), records)], tmp_path)
    arguments = {
        "loss": ["3.0", *COUNTS],
        "token-ppl": [str(math.exp(3)), "--text", split],
        "returnn": [scores, "--dataset", "dev", "--text", split],
        "records": [str(tmp_path)],
    }
    assert main([f"--{source}", *arguments[source]]) == 0
    figures = [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:4]]
    assert figures == ["20.09", "45.52", "66.69"]


def test_ends_that_were_not_scored_are_not_counted(run_json):
    row = run_json(main, "--loss", 3, *COUNTS, "--no-end-symbol")
    assert (round(row["token_ppl"], 2), round(row["word_ppl"], 2)) == (20.09, 49.40)


def test_arpa_matches_kenlm(fixtures, text, run_json):
    # From full_scores of KenLM's Python module 0.3.0, with and without the 42 unknown words.
    row = run_json(main, "--arpa", fixtures / "trigram.arpa.gz", "--text", text)
    assert row["word_ppl"] == pytest.approx(44.25107168, rel=1e-6)
    assert row["known_word_ppl"] == pytest.approx(21.77724888, rel=1e-6)
    assert (row["unknown"], row["skipped"]) == (42, 0)


def test_a_closed_vocabulary_leaves_sentences_out_and_says_so(tmp_path, run_json):
    lm = estimate_lm(["a b", "b"])
    lm.write(tmp_path / "lm")
    arguments = ["--arpa", str(tmp_path / "lm"), "--ids", "--text"]
    row = run_json(main, *arguments, write_lines(tmp_path / "text", ["u1 a b", "u2 a z"]))
    assert row["word_ppl"] == pytest.approx(math.exp(-lm.sentence_log_prob(["a", "b"]) / 3))
    assert row["skipped"] == 1 and "z (1)" in row["notes"][1]
    capitals = [*arguments, write_lines(tmp_path / "text", ["u1 A B"])]
    assert run_json(main, *capitals)["word_ppl"] == row["word_ppl"]
    estimate_lm(["a b", "C"]).write(tmp_path / "lm")
    with pytest.raises(InputError, match="letter case"):
        main(capitals)


def test_bpe_codes_split_as_subword_nmt_does(tmp_path, fixtures, text, run_json):
    # The counts are from apply_bpe of subword-nmt 0.3.8.
    arguments = ["--loss", 1, "--text", text, "--bpe-codes"]
    row = run_json(main, *arguments, fixtures / "bpe.codes")
    assert (row["scored_tokens"], row["scored_words"], row["unknown"]) == (193, 124, None)
    pieces = (fixtures / "bpe.vocab").read_text(encoding="utf-8").split()[::2]
    as_returnn = write_lines(tmp_path / "vocab", [repr(dict.fromkeys(pieces, 1))])
    for vocabulary in (fixtures / "bpe.vocab", as_returnn):
        row = run_json(main, *arguments, fixtures / "bpe.codes", "--vocabulary", vocabulary)
        assert (row["scored_tokens"], row["unknown"]) == (197, 6)
    old = ["a a", "b a", "a </w>", "n a", "ba </w>", "n a</w>", "l o", "lo </w>", "ba na", "aa a"]
    old.append("s </w>")
    assert run_json(main, *arguments, write_lines(tmp_path / "old", old))["scored_tokens"] == 302
    with pytest.raises(InputError, match="not a list of merges"):
        run_json(main, *arguments, fixtures / "bpe.vocab")


def test_sentencepiece_counts_its_unknown_pieces(tmp_path, run_json):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(1, 40)), model_writer=model, vocab_size=22, minloglevel=2
    )
    (tmp_path / "spm").write_bytes(model.getvalue())
    lines = [*sentences(2, 30), "baZZna Q"]
    ids = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(lines)
    arguments = ["--loss", 1, "--text", write_lines(tmp_path / "text", lines), "--sentencepiece"]
    row = run_json(main, *arguments, tmp_path / "spm")
    assert (row["scored_tokens"], row["scored_words"]) == (sum(map(len, ids)), 126)
    assert row["unknown"] == 2
    (tmp_path / "empty").touch()
    for wrong in ("text", "empty"):
        with pytest.raises(InputError, match="not a SentencePiece model"):
            run_json(main, *arguments, tmp_path / wrong)


def test_word_counts_are_the_same_under_every_unit(tmp_path, text, run_json):
    token_counts = set()
    for units in ("characters", "bpe", "words"):
        config = LangConfig(units=units, vocab_size=30 if units == "bpe" else None)
        lang = Lang.build(sentences(2, 30), config, mmi=False)
        spec = {"kind": "lm", "dim": 4, "layers": 1}
        features = FeatureConfig(kind="none", dims=0)
        system = System(spec, features, lang.num_classes, lang, None, None, {}, False)
        for parameter in system.model.head.parameters():
            torch.nn.init.zeros_(parameter)  # Uniform, so the perplexity is the number of classes.
        save_checkpoint(system, tmp_path / "lm.ckpt")
        row = run_json(main, "--checkpoint", tmp_path / "lm.ckpt", "--text", text)
        assert (row["scored_words"], row["scored_sentences"]) == (124, 30)
        exponent = (row["scored_tokens"] + 30) / (124 + 30)
        assert row["word_ppl"] == pytest.approx(lang.num_classes**exponent, rel=1e-4)
        token_counts.add(row["scored_tokens"])
    assert len(token_counts) == 3


def test_records_without_a_perplexity_say_why(tmp_path, capsys):
    header = Header("ctc", no_perplexity="simplified CTC is unnormalised")
    write_results([Result(header, [Record("a", "x", "x", log_prob=1.0, frames=2)])], tmp_path)
    assert main(["--records", str(tmp_path)]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:] == ["No perplexity: simplified CTC is unnormalised."]


def test_figures_that_the_inputs_do_not_support(text):
    for arguments, message in [
        (["--loss", "3", "--text", text], "its tokens are unknown"),
        (["--loss", "3", *COUNTS, "--label-smoothing", "0.1"], "label-smoothed"),
        (["--loss", "-3", *COUNTS], "not that of a probability"),
        (["--token-ppl", "0.5", *COUNTS], "not that of a probability"),
        (["--loss", "3", *COUNTS, "--words", "0"], "at least 1"),
    ]:
        with pytest.raises(InputError, match=message):
            main(arguments)
    for arguments in (["--loss", "3"], ["--loss", "3", "--text", text, *COUNTS], ["--arpa", "x"]):
        with pytest.raises(SystemExit):
            main(arguments)


def test_text_that_sentencepiece_has_split_counts_words_not_pieces(tmp_path, run_json):
    split = write_lines(tmp_path / "split", ["▁a b c ▁ d e ▁f ▁g ▁h ▁i ▁j ▁k ▁l ▁m"] * 2)
    estimate_lm(["▁a b c ▁ d e ▁f ▁g ▁h ▁i ▁j ▁k ▁l ▁m"]).write(tmp_path / "lm")
    for source in (["--loss", "3"], ["--arpa", str(tmp_path / "lm")]):
        figures = run_json(main, *source, "--text", split)
        assert (figures["scored_words"], figures["scored_tokens"]) == (20, 28)


@pytest.mark.parametrize(("model", "units"), [("ctc", "phones"), ("chain", "characters")])
def test_only_phones_have_homophones(tmp_path, capsys, model, units):
    header = Header(model, units=units, takes_audio=model != "lm")
    write_results([Result(header, [Record("a", "w", log_prob=-1.0)])], tmp_path)
    main(["--records", str(tmp_path)])
    assert ("Homophones" in capsys.readouterr().out) == (units == "phones")


def test_ids_that_would_count_as_words_are_left_out(tmp_path, text, caplog, run_json):
    loss = ["--loss", "3", "--units", "words", "--text"]
    keyed = write_lines(tmp_path / "keyed", [f"utt-{n} a b" for n in range(5)])
    run_json(main, *loss, text)
    expected = run_json(main, *loss, keyed, "--ids")
    assert not caplog.text
    assert run_json(main, *loss, keyed) == expected
    assert "starts with an id" in caplog.text
