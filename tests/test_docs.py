"""The commands and the Python that the README and docs/ show are run, a page at a time."""

import importlib
import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import av
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording, SupervisionSegment

from lfmmi.audio import features
from lfmmi.data.sources.load import CORPORA
from lfmmi.lang import estimate_lm
from lfmmi.models import table
from tests.commands import lfmmi

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+? -->\n)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)
OWN_FILE = re.compile(r"^# (\S+\.(?:py|yaml))$", re.MULTILINE)
KALDI = ["data=kaldi", "data.train=data/train", "data.test=data/test"]
# What a page may take as already trained.
RUNS = {
    "runs/mine": [*KALDI, "lang.lexicon=lexicon.txt"],
    "runs/ctc": [*KALDI, "model=ctc"],
    "runs/e2e": [*KALDI, "data.numerators=exp/e2e/num.scp", "data.denominator=exp/e2e/den.fst"],
}
BRIEFLY = ["trainer.max_steps=2", "augment.speeds=[1.0]", "loader.train_subset=4"]


def blocks(page):
    """The language and text of each block that is to be run."""
    found = BLOCK.findall(page.read_text())
    return [(kind, text) for excuse, kind, text in found if kind != "text" and not excuse]


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def write_files(experiment):
    """The files that the pages name, from a few utterances of a Kaldi experiment."""
    for name in ("exp", "feats", "wav"):
        Path(name).symlink_to(experiment / name)
    shutil.copytree(experiment / "data/dict", "data/dict", copy_function=shutil.copyfile)
    sets = [("train", "train", 3), ("test", "test", 7), ("dev", "test", 11)]
    for name, source, step in [*sets, ("untranscribed", "test", 11)]:
        for file in ("wav.scp", "feats.scp", "text", "utt2spk", "utt2num_frames"):
            lines = (experiment / "data" / source / file).read_text().splitlines()
            write_lines(f"data/{name}/{file}", lines[::step])
    audio, texts = (
        dict(map(str.split, Path("data/train", name).read_text().splitlines()))
        for name in ("wav.scp", "text")
    )
    cuts = [Recording.from_file(path, key).to_cut() for key, path in audio.items()]
    for cut in cuts:
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=texts[cut.id])]
    CutSet(cuts).to_file("cuts.jsonl.gz")
    CutSet(cuts[:4]).to_file("test_cuts.jsonl.gz")
    for name, keys in [("train", list(audio)), ("test", list(audio)[:4])]:
        for key in keys:
            write_lines(f"recordings/{name}/{key}.txt", [texts[key]])
            shutil.copyfile(audio[key], f"recordings/{name}/{key}.wav")
    shutil.copyfile("wav/george-s01.wav", "talk.wav")
    Path("book").mkdir()
    with av.open("book/01.m4a", "w") as file, av.open("talk.wav") as talk:
        sound = file.add_stream("aac", rate=talk.streams.audio[0].rate, layout="mono")
        for frame in [*talk.decode(), None]:
            file.mux(sound.encode(frame))
    write_lines("book/01.txt", ["One."])
    for name in ("sentences.txt", "train.txt", "val.txt", "test.txt"):
        write_lines(name, texts.values())
    shutil.copyfile("data/dict/lexicon.txt", "lexicon.txt")
    estimate_lm(texts.values()).write("lm.arpa")
    write_lines("commands.txt", ["ONE", "TWO"])
    write_lines("names.txt", ["FOX"])
    write_lines("names.dict", ["FOX F AO K S"])


def write_an4(source):
    """The tutorial's corpus, cut down to its first utterances, as the WAV files of the original."""
    shutil.copytree(source / "etc", "an4/etc", copy_function=shutil.copyfile)
    for name in ("train", "test"):
        for suffix in ("fileids", "transcription"):
            listing = Path(f"an4/etc/an4_{name}.{suffix}")
            write_lines(listing, listing.read_text().splitlines()[:13])
        for stem in Path(f"an4/etc/an4_{name}.fileids").read_text().split():
            path = Path(f"an4/wav/{stem}.wav")
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, *soundfile.read(source / f"wav/{stem}.flac"))


@pytest.fixture(scope="module")
def workspace(shared, tmp_path_factory):
    folder, cache = tmp_path_factory.mktemp("docs"), tmp_path_factory.mktemp("cache")
    brief = [*BRIEFLY, f"cache_dir={cache}"]
    with chdir(folder):
        write_files(shared / "kaldi_exp")
        write_an4(shared / "an4")
        for run_dir, settings in RUNS.items():
            lfmmi("train", *settings, *brief, f"run_dir={run_dir}")
    return folder, brief


def run_commands(text, brief, tiny):
    for line in text.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "lfmmi", f"Mark the block of `{line}` as not run."
            if words[1] == "train" and "--cfg" not in words:
                built_in = not any(word.startswith(("data=", "experiment=")) for word in words)
                words += [*tiny[:-1], *brief] if built_in else brief
            lfmmi(*words[1:])


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.stem)
@pytest.mark.slow
def test_the_examples_run(page, workspace, tiny, tmp_path, monkeypatch):
    folder, brief = workspace
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work", symlinks=True))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for registry in (table.MODELS, table.ENCODERS, features.FEATURES, CORPORA):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    for run_dir in RUNS:
        if f"run_dir={run_dir}" in page.read_text():
            shutil.rmtree(run_dir)
    names = {}
    for kind, text in blocks(page):
        if own := OWN_FILE.search(text):
            write_lines(own[1], text.splitlines())
            importlib.invalidate_caches()
        elif kind == "python":
            with torch.random.fork_rng():
                exec(text, names)
        else:
            assert kind == "sh", f"Give this block's language: {text}"
            run_commands(text, brief, tiny)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


def test_the_overview_lists_every_page():
    overview = ROOT / "docs/index.md"
    listed = overview.read_text()
    others = [page for page in ROOT.glob("docs/*.md") if page != overview]
    assert [page.name for page in others if f"({page.name})" not in listed] == []
