"""Every key and argument that takes a path to read, with a letter of that path doubled."""

import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import soundfile

from lfmmi.audio.features import FeatureConfig
from lfmmi.files import missing
from lfmmi.lang.lang import Lang
from lfmmi.lm.estimate import estimate_lm
from lfmmi.models.checkpoint import System, save_checkpoint
from tests import commands
from tests.data.makers import RATE, noise

FIXTURES = Path(__file__).parents[1] / "fixtures"

TRAIN = "train data=kaldi data.train=corpus data.val_fraction=0"
IMPORTED = f"{TRAIN} data.denominator=den.fst"
EVALUATE = "evaluate checkpoint=run/final.ckpt data=kaldi"
ALIGN = "align checkpoint=run/final.ckpt"
COMBINE = "combine out=average.ckpt data=kaldi data.val_fraction=0"
TRANSCRIBE = "transcribe run/final.ckpt talk.wav"
GRAPH = "graph run/final.ckpt new.graph"
LOSS = "perplexity --loss 3 --text corpus/text"

# The path in <...> exists, and is given mistyped.
CASES = [
    "train data=kaldi data.train=<corpus>",
    f"{TRAIN} data.val=<corpus>",
    f"{TRAIN} data.test=<corpus>",
    f"{TRAIN} data.test.clean=<corpus>",
    "train data=lhotse data.train=<cuts.jsonl.gz>",
    "train data=lhotse data.train=<recordings.json>",
    "train data=text model=lm data.train=<sentences.txt>",
    "train data=an4 data.root=<corpus>",
    "train data=librispeech data.root=<corpus>",
    f"{TRAIN} data.numerators=numerators.scp data.denominator=<den.fst>",
    f"{IMPORTED} data.numerators=<numerators.scp>",
    f"{IMPORTED} data.numerators=<corpus>/fst.*.scp",
    f"{IMPORTED} data.alignments=ali.gz data.transition_model=<final.mdl>",
    f"{IMPORTED} data.transition_model=final.mdl data.alignments=<ali.gz>",
    f"{IMPORTED} data.transition_model=final.mdl data.alignments=ali.gz "
    "data.normalization=<den.fst>",
    f"{TRAIN} lang.lexicon=<lexicon.txt>",
    f"{TRAIN} lang.sentencepiece_model=<pieces.model>",
    f"{TRAIN} model=ctc decode.lm=<trigram.arpa>",
    f"{TRAIN} model=ctc decode.graph=<words.graph>",
    f"{TRAIN} model=ctc decode.token_lm=<run/final.ckpt>",
    f"{TRAIN} model=ctc init_from=<run/final.ckpt>",
    f"{TRAIN} units_from=<run/final.ckpt>",
    f"{TRAIN} chunks.frames=150 chunks.checkpoint=<run/final.ckpt>",
    "train --config-dir <configs>",
    "check data=kaldi data.train=<corpus>",
    "check data=kaldi data.train=corpus lang.lexicon=<lexicon.txt>",
    "check --config-dir <configs>",
    "evaluate checkpoint=<run/final.ckpt>",
    f"{EVALUATE} data.test=<corpus>",
    f"{EVALUATE} data.test=corpus decode.lm=<trigram.arpa>",
    f"{EVALUATE} data.test=corpus decode.graph=<words.graph>",
    f"{EVALUATE} data.test=corpus decode.token_lm=<run/final.ckpt>",
    f"{EVALUATE} --config-dir <configs>",
    "align checkpoint=<run/final.ckpt>",
    f"{ALIGN} text=ab audio=<talk.wav>",
    f"{ALIGN} data=kaldi data.test=<corpus>",
    f"{ALIGN} --config-dir <configs>",
    f"{COMBINE} data.train=corpus checkpoints=[<run/final.ckpt>]",
    f"{COMBINE} data.train=corpus checkpoints=[run/final.ckpt,<run/final.ckpt>]",
    f"{COMBINE} checkpoints=[run/final.ckpt] data.train=<corpus>",
    f"{COMBINE} checkpoints=[run/final.ckpt] --config-dir <configs>",
    "transcribe <run/final.ckpt> talk.wav",
    "transcribe run/final.ckpt <talk.wav>",
    f"{TRANSCRIBE} --decode lm=<trigram.arpa>",
    f"{TRANSCRIBE} --decode graph=<words.graph>",
    f"{TRANSCRIBE} --decode token_lm=<run/final.ckpt>",
    f"{TRANSCRIBE} --decode transition_model=final.mdl --decode graph=<den.fst>",
    f"{TRANSCRIBE} --decode graph=den.fst --decode transition_model=<final.mdl>",
    f"{TRANSCRIBE} --decode graph=den.fst --decode transition_model=final.mdl "
    "--decode words=<vocabulary.txt>",
    "graph <run/final.ckpt> new.graph",
    f"{GRAPH} --lm <trigram.arpa>",
    f"{GRAPH} --words <vocabulary.txt>",
    f"{GRAPH} --add-words <vocabulary.txt>",
    f"{GRAPH} --lexicon <lexicon.txt>",
    "score <evaluation>",
    "score --hyp corpus/text --ref <corpus/text>",
    "score --ref corpus/text --hyp <corpus/text>",
    "score --ref corpus/text --hyp corpus/text --utt2spk <speakers.txt>",
    "perplexity --records <evaluation>",
    "perplexity --text corpus/text --checkpoint <run/final.ckpt>",
    "perplexity --text corpus/text --arpa <trigram.arpa>",
    "perplexity --text corpus/text --returnn <learning_rates>",
    "perplexity --loss 3 --text <sentences.txt>",
    f"{LOSS} --sentencepiece <pieces.model>",
    f"{LOSS} --bpe-codes <merges.codes>",
    f"{LOSS} --vocabulary <vocabulary.txt>",
]
# No case gets as far as reading these.
EMPTY_FILES = """
    ali.gz cuts.jsonl.gz learning_rates lexicon.txt merges.codes numerators.scp pieces.model
    recordings.json sentences.txt speakers.txt trigram.arpa vocabulary.txt words.graph
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("paths")
    for name in ("configs", "corpus", "evaluation"):
        (root / name).mkdir()
    for name in EMPTY_FILES.split():
        (root / name).touch()
    soundfile.write(root / "talk.wav", noise(0.5), RATE)
    (root / "corpus" / "wav.scp").write_text("one talk.wav\n")
    (root / "corpus" / "text").write_text("one ab ba\n")
    shutil.copy(FIXTURES / "kaldi" / "hmm.mdl", root / "final.mdl")
    (root / "den.fst").write_text("0 0 1 1\n0\n")
    lang, word_lm = Lang.build(["ab ba"], mmi=False), estimate_lm(["ab ba"])
    spec = {"kind": "ctc", "encoder": {"kind": "tdnnf", "dim": 8, "bottleneck": 4, "channels": 2}}
    features = FeatureConfig(kind="fbank", dims=20, sample_rate=RATE, normalize="mean")
    system = System(spec, features, lang.num_classes, lang, None, word_lm, {}, False)
    save_checkpoint(system, root / "run" / "final.ckpt")
    return root


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_one_line_suggests_the_right_path(case, folder, capsys):
    before, right, after = re.split("[<>]", case)
    wrong = right[:2] + right[1:]
    commands.lfmmi(*f"{before}{wrong}{after}".split(), status=1)
    printed = capsys.readouterr()
    (line,) = [line for line in (printed.out + printed.err).splitlines() if wrong in line]
    assert line.endswith((f"Did you mean {right}?", f"Did you mean {folder / right}?"))


def test_a_run_folder_suggests_its_checkpoint(capsys):
    line = commands.refusal(capsys, "transcribe", "run", "talk.wav")
    assert line.endswith("Did you mean run/final.ckpt?")


def test_a_path_from_a_table_is_not_taken_for_a_typo(folder, tmp_path, capsys):
    (tmp_path / "wav.scp").write_text(f"one {folder}/talk2.wav\n")
    (tmp_path / "text").write_text("one ab\n")
    commands.lfmmi("check", "data=kaldi", f"data.train={tmp_path}", status=1)
    printed = capsys.readouterr().out
    assert "talk2.wav: cannot be read" in printed and "Did you mean" not in printed


def test_many_missing_files_do_not_each_search_their_folder(capsys):
    names = [f"talk{number}.wav" for number in range(200)]
    with mock.patch.object(missing.os, "scandir", wraps=missing.os.scandir) as scans:
        commands.lfmmi("transcribe", "run/final.ckpt", *names, status=1)
    assert capsys.readouterr().err.count("lfmmi: error: talk") == 200
    assert 0 < scans.call_count < 50
