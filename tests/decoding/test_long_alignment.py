import numpy as np
import pytest

from lfmmi.decoding.alignment import anchors, banded_viterbi
from lfmmi.decoding.alignment.confidence import FILLER_SCORE
from lfmmi.decoding.alignment.forced import align
from lfmmi.decoding.alignment.long_text import align_long
from lfmmi.decoding.alignment.text_graph import TextWord
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang

STEP = 0.03


def random_words(count, seed):
    rng, letters = np.random.default_rng(seed), list("abcdefghijkl")
    return ["".join(rng.choice(letters, rng.integers(3, 7), replace=False)) for _ in range(count)]


def speak(lang, words):
    """Scores for the words, and the frame at which each starts."""
    pause = "-:2" if lang.topology == "ctc" else f"{lang.tokens[lang.units.silence]}:2"
    pause += " <space>:1" * (lang.topology == "ctc" and bool(lang.units.separator))
    parts, starts, now = [], [], 0
    for word in words:
        own = [f"{lang.tokens[token]}:2" for token in lang.encode(word)]
        own = [x for each in own for x in ([each, "-:1"] if lang.topology == "ctc" else [each])]
        starts.append(now)
        parts += [*own, *pause.split()]
        now += sum(int(each[-1]) for each in [*own, *pause.split()])
    return say(lang, " ".join(parts)), starts


def aligned(lang, scores, words):
    text = [TextWord([], 5) if word == "?" else TextWord([lang.spell(word)]) for word in words]
    return align_long(lang, np.split(scores, range(400, len(scores), 400)), text, STEP)


@pytest.fixture(scope="module")
def letters():
    return Lang.build(random_words(50, 0), mmi=False)


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("context", ["monophone", "biphone"])
def test_right_text_gets_the_path_of_the_numerator(tmp_path, topology, context):
    lang = lexicon_lang(tmp_path, topology=topology, context=context)
    pause = "SIL:3" if topology == "chain" else "-:3"
    twice = "b:2 b:2" if topology == "chain" else "b:2 -:1 b:2"
    scores = say(lang, f"{pause} {twice} a:3 {pause} {twice}")
    scores = scores + np.random.default_rng(0).normal(0, 0.5, scores.shape)
    expected, found = align(lang, scores, "Z X Z"), aligned(lang, scores, ["Z", "X", "Z"])
    assert [(w.start, w.end) for w in found.words] == [(w.start, w.end) for w in expected.words]
    assert [(p.label, p.start, p.end) for p in found.phones] == [
        (p.label, p.start, p.end) for p in expected.phones
    ]


@pytest.mark.parametrize(
    ("config", "mmi"),
    [({}, True), ({}, False), ({"units": "bpe", "vocab_size": 20}, False)],
    ids=["chain", "ctc", "subwords"],
)
def test_mismatches_are_found_and_move_no_other_word(config, mmi):
    said = random_words(60, 1)
    lang = Lang.build([" ".join(said)], LangConfig(phone_lm_order=2, **config), mmi=mmi)
    scores, starts = speak(lang, said)
    unsaid = random_words(8, 2)
    found = aligned(lang, scores, [*unsaid, *said[:20], *said[30:40], *unsaid, *said[40:55]])
    assert [w.index for w in found.words] == [*range(8, 38), *range(46, 61)]
    expected = [*starts[:20], *starts[30:55]]
    assert [w.start for w in found.words] == expected
    assert [start for start, _ in found.extra_speech] == [starts[20], starts[55]]
    assert starts[29] < found.extra_speech[0][1] <= starts[30]


def test_a_filler_and_a_misread_word_keep_their_places(letters):
    said = random_words(12, 3)
    scores, starts = speak(letters, said)
    found = aligned(letters, scores, [*said[:3], "?", *said[4:8], "lkjihgf", *said[9:]])
    assert np.abs(np.array([w.start for w in found.words]) - starts).max() <= 3
    assert found.words[3].score == pytest.approx(FILLER_SCORE) and not found.extra_speech
    assert np.argmin([w.score for w in found.words]) == 8


def test_a_chapter_is_found_in_a_whole_book_at_a_cost_that_follows_the_audio(letters, monkeypatch):
    said, cells, search = random_words(700, 4), [], banded_viterbi.banded_best_path

    def counting(arcs, scores, low, high):
        cells.append((high - low).mean() / len(arcs.offsets))
        return search(arcs, scores, low, high)

    monkeypatch.setattr("lfmmi.decoding.alignment.long_text.banded_best_path", counting)
    scores, starts = speak(letters, said)
    book = [*random_words(1500, 5), *said[:200], *said[400:], *random_words(500, 6)]
    found = aligned(letters, scores, book)
    assert [w.index for w in found.words] == list(range(1500, 2000))
    assert [w.start for w in found.words] == starts[:200] + starts[400:]
    assert cells[0] < 0.12


def test_text_far_from_all_that_was_said_gets_no_states(letters, monkeypatch):
    said, states, search = random_words(120, 4), [], banded_viterbi.banded_best_path

    def counting(arcs, *others):
        states.append(len(arcs.offsets))
        return search(arcs, *others)

    monkeypatch.setattr("lfmmi.decoding.alignment.long_text.banded_best_path", counting)
    scores, starts = speak(letters, said)
    for unsaid in (random_words(1000, 5), random_words(4000, 5)):
        size = len(unsaid)
        # Word 90 is misread, and must keep its place in the whole text.
        book = [*unsaid, *said[:60], *unsaid, *said[60:90], "lkjihgf", *said[91:], *unsaid]
        found = aligned(letters, scores, book)
        expected = [*range(size, size + 60), *range(2 * size + 60, 2 * size + 120)]
        assert [w.index for w in found.words] == expected
        assert np.abs(np.array([w.start for w in found.words]) - starts).max() <= 3
    assert states[1] < 1.1 * states[0]


def test_a_text_that_repeats_itself_keeps_pace(letters):
    said = random_words(20, 7) * 30
    scores, starts = speak(letters, said)
    assert [w.start for w in aligned(letters, scores, said).words] == starts


def test_with_no_anchor_the_band_is_narrow_and_joins_both_ends():
    none = np.zeros(0, np.int64)
    ends = anchors.find_anchors(none, none, none, none, (100_000, 9000))
    low, high = anchors.word_band(ends, STEP)
    assert (low[0], high[-1]) == (0, 9000) and (low[1:] <= high[:-1]).all()
    assert (high - low).max() < 900


@pytest.mark.parametrize("seed", range(5))
def test_the_banded_search_equals_a_plain_one(seed, monkeypatch):
    monkeypatch.setattr(banded_viterbi, "_MIN_BLOCK_FRAMES", 7)
    monkeypatch.setattr(banded_viterbi, "_BLOCK_CELLS", 0)
    rng, states, frames = np.random.default_rng(seed), 20, 30
    arcs = [(s - d, s, rng.integers(4)) for s in range(states) for d in (0, 1, 2) if d <= s]
    arcs += [(s - 1, s, -1) for s in range(1, states, 3)]
    src, dst, column = np.array(sorted(arcs, key=lambda arc: arc[1]), np.int32).T.copy()
    weight, scores = rng.normal(size=len(src)).astype("f4"), rng.normal(size=(frames, 4))
    middle = np.arange(frames) * states // frames
    low, high = (middle - 4).clip(min=0), (middle + 4).clip(max=states)
    best = {0: (0.0, [])}
    for frame in range(frames):
        reached = {}
        for arc in np.flatnonzero((low[frame] <= dst) & (dst < high[frame])):
            if origin := (reached if column[arc] < 0 else best).get(src[arc]):
                score, path = (0, []) if column[arc] < 0 else (scores[frame, column[arc]], [arc])
                option = origin[0] + weight[arc] + score, origin[1] + path
                reached[dst[arc]] = max(option, reached.get(dst[arc], option))
        best = reached
    offsets = np.searchsorted(dst, np.arange(states + 1)).astype(np.int32)
    graph = banded_viterbi.ArcsByTarget(offsets, src, column, weight)
    assert banded_viterbi.banded_best_path(graph, scores, low, high).tolist() == best[states - 1][1]
