"""Decode a Hugging Face CTC model's scores with an LM, beside two decoders that use KenLM.

    pip install flashlight-text kenlm pygtrie && pip install --no-deps pyctcdecode
    python -m benchmarks.hf_decoding hf:facebook/wav2vec2-base-960h LM.arpa.gz PART OUT --every 4

PART is a part of LibriSpeech, or a Kaldi directory. OUT keeps the scores and the graph. All the
decoders read the same scores on one thread, and a peer that is not installed is left out. `--tune`
tries a grid of settings for each instead: give it other speakers than the test's.
"""

import argparse
import importlib.util
import itertools
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import soundfile
import torch

from lfmmi.audio.waveform import to_frames
from lfmmi.batch import Batch
from lfmmi.decoding.graph.builder import build_decoding_graph
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.files.text import read_lines
from lfmmi.lm.ngram import ArpaLm
from lfmmi.lm.texts import transcript_files
from lfmmi.metrics.edits import Errors
from lfmmi.models import Outputs
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.recognizer.searches import make_search

Decoder = Callable[[torch.Tensor], str]  # From (frames, classes) log-probabilities.

PEER = {"alpha": 0.5, "beta": 1.5, "unk_score_offset": -4.0}
PEER_GRID = {"alpha": [0.3, 0.5, 0.7], "beta": [0.0, 1.5], "unk_score_offset": [-10.0, -4.0]}
PEER_WIDTHS = (100, 16)  # Its default, and a quick one, at which it is tuned.
FLASHLIGHT = {"lm_weight": 1.0, "word_score": -1.0}  # Its LM scores are in log10.
FLASHLIGHT_GRID = {"lm_weight": [0.3, 0.6, 1.0, 1.5], "word_score": [-1.0, 0.0, 1.0]}
FLASHLIGHT_BEAMS = ((50, 50.0), (10, 15.0))  # torchaudio's default, and a quick one for tuning.
OUR_GRID = {"lm_weight": [0.25, 0.5, 0.7], "insertion_penalty": [-1.5, 0.0]}
WIDE = {"beam": 15.0, "min_active": 200, "lattice_beam": 8.0}  # What `nbest` brings.
BEAM_GRID = {"beam": [6.0, 8.0, 10.0, 15.0], "min_active": [0, 4, 200]}
REPEATS = 3
SPELLING_COSTS = (0.5, 1.5, 3.0)


def utterances(part: Path, every: int) -> list[tuple[Path, str]]:
    def table(path: Path) -> dict[str, str]:
        return dict(line.split(maxsplit=1) for _, line in read_lines(path))

    audio = table(part / "wav.scp") if (part / "wav.scp").exists() else {}
    return [
        (Path(audio.get(key) or path.with_name(f"{key}.flac")), text)
        for path in transcript_files(part)
        for key, text in table(path).items()
    ][::every]


@torch.no_grad()
def network_scores(system: System, audio: Path, folder: Path, bf16: bool) -> torch.Tensor:
    path = folder / (f"{audio.stem}-bf16.pt" if bf16 else f"{audio.stem}.pt")
    if not path.exists():
        frames = torch.from_numpy(to_frames(soundfile.read(audio, dtype="float32")[0]))
        with torch.autocast("cpu", enabled=bf16):
            torch.save(system.model.infer(Batch.of_one(frames)).scores[0], path)
    return torch.load(path).float().contiguous()


@torch.no_grad()
def compare_greedy(checkpoint: str, system: System, paths: list[Path]) -> None:
    import transformers

    from lfmmi.recognizer.recognizer import Recognizer

    name, ours, same = checkpoint.removeprefix("hf:"), Recognizer(system, system.network), 0
    processor = transformers.Wav2Vec2Processor.from_pretrained(name)
    model = transformers.AutoModelForCTC.from_pretrained(name)
    for path in paths:
        inputs = processor(soundfile.read(path)[0], sampling_rate=16000, return_tensors="pt")
        (text,) = processor.batch_decode(model(**inputs).logits.argmax(-1))
        same += text.split() == ours.transcribe(path).text.split()
    print(f"The greedy words are those of transformers for {same} of {len(paths)} utterances.")


def our_decoder(search: Any) -> Decoder:
    return lambda scores: search(Outputs(scores[None], torch.tensor([len(scores)])))[0].text


def peer(system: System, path: Path) -> Any:
    from pyctcdecode import build_ctcdecoder

    # It takes no unused special tokens, so those are given characters that no word has.
    tokens = [t if len(t) == 1 else chr(0x2460 + i) for i, t in enumerate(system.lang.tokens)]
    return build_ctcdecoder(["", " ", *tokens[2:]], str(path))


def peer_decoder(decoder: Any, width: int, **settings: float) -> Decoder:
    decoder.reset_params(**settings)
    return lambda scores: decoder.decode(scores.numpy(), beam_width=width)


def flashlight_decoders(system: System, path: Path, words: list[str]) -> Callable[..., Decoder]:
    """Return what makes flashlight-text's lexicon decoder from its settings."""
    from flashlight.lib.text import decoder as flashlight
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    lang, names = system.lang, [*words, "<unk>"]
    separator, dictionary = lang.units.separator, Dictionary(names)
    lm, trie = KenLM(str(path), dictionary), flashlight.Trie(lang.num_classes, separator)
    for index, word in enumerate(words):
        trie.insert([*lang.encode(word), separator], index, lm.score(lm.start(False), index)[1])
    trie.smear(flashlight.SmearingMode.MAX)

    def make(beam_size: int, beam_threshold: float, **weights: float) -> Decoder:
        options = flashlight.LexiconDecoderOptions(
            beam_size=beam_size,
            beam_size_token=min(beam_size, lang.num_classes),
            beam_threshold=beam_threshold,
            unk_score=-float("inf"),
            sil_score=0.0,
            log_add=False,
            criterion_type=flashlight.CriterionType.CTC,
            **weights,
        )
        search = flashlight.LexiconDecoder(options, trie, lm, separator, 0, len(words), [], False)

        def decode(scores: torch.Tensor) -> str:
            best = search.decode(scores.data_ptr(), *scores.shape)[0]
            return " ".join(names[index] for index in best.words if index >= 0)

        return decode

    return make


def prepare_lms(system: System, source: Path, out: Path) -> None:
    if (out / "lm.graph").exists():
        return
    lm = ArpaLm.read(source)
    lm.write(out / "lm.arpa")
    if lm.unknown_word is None:
        # KenLM would give OOV words 10^-100, and so deny pyctcdecode its open vocabulary.
        text = (out / "lm.arpa").read_text()
        text = re.sub(r"ngram 1=\d+", f"ngram 1={lm.counts[0] + 1}", text, count=1)
        (out / "lm.arpa").write_text(text.replace("\\1-grams:\n", "\\1-grams:\n-7\t<unk>\n", 1))
    timed("Building the graph", build_decoding_graph, system.lang, lm).save(out / "lm.graph")


def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
    start = time.process_time()
    result = work(*arguments)
    print(f"{name}: {time.process_time() - start:.1f} s of CPU", flush=True)
    return result


def grid(values: dict[str, list[float]]) -> Iterator[dict[str, float]]:
    return (dict(zip(values, point, strict=True)) for point in itertools.product(*values.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkpoint")
    for name in ("lm", "part", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every so many utterances")
    parser.add_argument("--bf16", action="store_true", help="run the network in bfloat16")
    parser.add_argument("--greedy", type=int, default=0, help="utterances to check in float32")
    parser.add_argument("--tune", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    system, pairs = load_checkpoint(args.checkpoint), utterances(args.part, args.every)
    scores = [network_scores(system, audio, args.out, args.bf16) for audio, _ in pairs]
    references = [text.split() for _, text in pairs]
    seconds = sum(map(len, scores)) * system.frame_seconds
    print(f"{len(pairs)} utterances, {sum(map(len, references))} words, {seconds:.0f} s")
    if args.greedy:
        paths = [audio for audio, _ in pairs[:: len(pairs) // args.greedy][: args.greedy]]
        compare_greedy(args.checkpoint, system, paths)
    prepare_lms(system, args.lm, args.out)

    def row(name: str, decode: Decoder) -> None:
        decode(scores[0])  # Compiling is not timed.
        times = []
        for _ in range(1 if args.tune else REPEATS):
            start = time.process_time()
            texts = list(map(decode, scores))
            times.append(time.process_time() - start)
        spent = statistics.median(times)
        errors = sum(map(Errors.between, references, map(str.split, texts)), Errors())
        print(f"| {name} | {errors.rate:.2f} | {errors.total} | {spent:.3f} |", flush=True)

    def search(**settings: Any) -> Any:
        return make_search(system, system.network, settings)

    graph = str(args.out / "lm.graph")
    ours = timed("Loading the graph", lambda: search(graph=graph))
    print("| Decoder | WER % | Errors | CPU seconds |\n|---|--:|--:|--:|")
    row("Greedy", our_decoder(search()))
    row("lfmmi", our_decoder(ours))
    row("lfmmi, `spelling_cost=null`", our_decoder(search(graph=graph, spelling_cost=None)))
    row("lfmmi, `lattice_beam=8`", our_decoder(ours.varied(lattice_beam=8.0)))
    row("lfmmi, the usual beams and lattices", our_decoder(ours.varied(**WIDE)))
    if args.tune:
        for point in grid(BEAM_GRID):
            row(f"lfmmi, {point}", our_decoder(ours.varied(**point)))
        for cost in SPELLING_COSTS:
            ours = search(graph=graph, spelling_cost=cost)
            for point in grid(OUR_GRID):
                row(f"lfmmi, spelling_cost {cost}, {point}", our_decoder(ours.varied(**point)))
    if importlib.util.find_spec("flashlight"):
        make = flashlight_decoders(system, args.out / "lm.arpa", DecodingGraph.load(graph).words)
        if args.tune:
            for point in grid(FLASHLIGHT_GRID):
                row(f"flashlight-text, {point}", make(*FLASHLIGHT_BEAMS[1], **point))
        else:
            for beams in FLASHLIGHT_BEAMS:
                row(f"flashlight-text, beam of {beams[0]}", make(*beams, **FLASHLIGHT))
    if importlib.util.find_spec("pyctcdecode"):
        theirs = peer(system, args.out / "lm.arpa")
        if args.tune:
            for point in grid(PEER_GRID):
                row(f"pyctcdecode, {point}", peer_decoder(theirs, PEER_WIDTHS[1], **point))
        else:
            for width in PEER_WIDTHS:
                row(f"pyctcdecode, beam of {width}", peer_decoder(theirs, width, **PEER))


if __name__ == "__main__":
    main()
