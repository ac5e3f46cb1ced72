"""The LM that is applied during the search, against enumeration and the definition of back-off."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lfmmi.decoding.graph import trellis
from lfmmi.decoding.graph.builder import build_decoding_graph, cached_decoding_graph
from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.phrases import PhraseTrie
from lfmmi.errors import InputError
from lfmmi.files.cache import user_cache_dir
from lfmmi.lm.ngram import ArpaLm
from tests.decoding.enumerated import arpa_log_prob, parses, read_arpa_table
from tests.decoding.spoken import say
from tests.lang.languages import lexicon_lang, paths, tokens_of

UNPRUNED = {"beam": 1000, "lattice_beam": 1000, "max_active": 10**7}
FRAMES = 4


def random_case(folder, seed, **options):
    """Words with homophones and variants, and a 4-gram whose weights obey no rule.

    So backing off may be cheaper than a listed n-gram, an n-gram's suffix may be missing, and some
    histories list enough words to be indexed.
    """
    random = np.random.default_rng(seed)

    def pronunciation():
        return " ".join(random.choice(list("abc"), random.choice([1, 2, 2, 2, 3, 3])))

    lexicon = {f"W{n}": sorted({pronunciation() for _ in range(1 + n % 2)}) for n in range(24)}
    text = [" ".join(random.choice(list(lexicon), 4)) for _ in range(40)]
    lang = lexicon_lang(folder, lexicon, text, **options)
    predicted = [*lexicon, "OOV", "</s>"]
    levels = [[(word,) for word in ["<s>", *predicted]]]
    for _ in range(3):
        histories = [ngram for ngram in levels[-1] if ngram[-1] != "</s>"]
        levels.append(
            [
                (*history, word)
                for history in histories[:: len(histories) // 60 + 1]
                for word in random.choice(predicted, random.choice([0, 2, 8, 22]), replace=False)
            ]
        )
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for order, level in enumerate(levels, 1):
        lines.append(f"\\{order}-grams:")
        for ngram in level:
            log_prob = -99 if order > 1 and random.random() < 0.03 else -3 * random.random()
            backoff = f" {random.normal(-0.3, 0.4):.4f}" if order < 4 else ""
            lines.append(f"{log_prob:.4f} {' '.join(ngram)}{backoff}")
    (folder / "lm.arpa").write_text("\n".join([*lines, "\\end\\\n"]))
    return lang, lexicon, ArpaLm.read(folder / "lm.arpa")


def acoustic_costs(lang, lexicon, scores):
    """Each sentence's least acoustic cost, over every sequence of columns."""
    by_tokens = {}
    for columns in paths(lang.denominator(), len(scores)):
        tokens, cost = tokens_of(lang, columns), -scores[range(len(scores)), columns].sum()
        by_tokens[tokens] = min(cost, by_tokens.get(tokens, math.inf))
    found = {}
    for tokens, cost in by_tokens.items():
        for words in parses(lang, lexicon, tokens):
            found[words] = min(cost, found.get(words, math.inf))
    return found


@pytest.mark.parametrize("context", ["monophone", "biphone"])
@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("seed", range(2))
def test_sentences_costs_and_posteriors_equal_enumerations(tmp_path, seed, topology, context):
    lang, lexicon, lm = random_case(tmp_path, seed, topology=topology, context=context)
    graph = build_decoding_graph(lang, lm)
    assert len(graph.look_ahead.wide_states) > 5
    random = np.random.default_rng(seed)
    scores = 2 * random.normal(size=(FRAMES, lang.num_classes))
    table, weight, penalty = read_arpa_table(tmp_path / "lm.arpa"), 1 - seed / 4, seed / 2
    phrases = {("W1", "W2"): 1.5, ("W3",): -1.0} if seed else {}

    def total(words, acoustic_cost):
        spans = (words[start:end] for end in range(len(words) + 1) for start in range(end))
        reward = sum(phrases.get(span, 0) * len(span) for span in spans)
        return acoustic_cost - weight * arpa_log_prob(table, words) + penalty * len(words) - reward

    costs = {
        words: total(words, cost) for words, cost in acoustic_costs(lang, lexicon, scores).items()
    }
    wanted = {words: cost for words, cost in costs.items() if cost < math.inf}
    assert 30 < len(wanted) < len(costs)
    decoder = GraphDecoder(
        graph,
        lm_weight=weight,
        insertion_penalty=penalty,
        phrases=PhraseTrie.build(phrases, graph.labels),
        **UNPRUNED,
    )
    lattice = decoder.lattice(scores)
    found = {tuple(path.words): path.cost for path in lattice.nbest(10**6)}
    assert found == pytest.approx(wanted, abs=2e-3)
    assert decoder.decode(scores).cost == pytest.approx(min(wanted.values()), abs=1e-4)

    mass, counts, our_counts = (
        sum(math.exp(-cost) for cost in wanted.values()),
        Counter(),
        Counter(),
    )
    for words, cost in wanted.items():
        for word in (*words, ""):
            counts[word] += math.exp(-cost) / mass
    for word, posterior in zip(lattice.word, lattice.posteriors(), strict=True):
        our_counts[word] += posterior
    assert dict(our_counts) == pytest.approx(dict(counts), abs=1e-3)


def test_chunks_threads_and_a_cache_that_keeps_overflowing_change_nothing(tmp_path, monkeypatch):
    lang, _, lm = random_case(tmp_path, 0)
    decoder = GraphDecoder(build_decoding_graph(lang, lm), max_active=300, lattice_beam=4)
    scores = 2 * np.random.default_rng(0).normal(size=(60, lang.num_classes))
    wanted = decoder.lattice(scores).nbest(20)
    assert len(wanted) == 20
    for path in wanted:
        assert path.graph_cost == pytest.approx(-lm.sentence_log_prob(path.words), abs=1e-3)

    def in_chunks(size):
        stream = decoder.stream()
        for start in range(0, len(scores), size):
            stream.advance(scores[start : start + size]).lattice()
        return stream.lattice().nbest(20)

    monkeypatch.setattr(trellis, "_FIRST_SLOTS", 1)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(in_chunks, [1, 7, 60])) == [wanted] * 3


def arpa_lm(folder, unigrams, bigrams):
    sections = [f"\\{n}-grams:\n" + "\n".join(lines) for n, lines in ((1, unigrams), (2, bigrams))]
    header = f"\\data\\\nngram 1={len(unigrams)}\nngram 2={len(bigrams)}"
    (folder / "lm.arpa").write_text("\n".join([header, *sections, "\\end\\\n"]))
    return ArpaLm.read(folder / "lm.arpa")


def test_look_ahead_keeps_the_word_that_the_history_predicts(tmp_path):
    """A rare word's first phones lose to 40 common words', unless its bigram is heard at once."""
    others = {f"W{n}": [f"p{n} a a"] for n in range(40)}
    lang = lexicon_lang(tmp_path, {"RARE": ["r a a"], **others}, ["RARE W1"])
    unigrams = ["-99 <s> -3", "-1 </s>", "-9 RARE", *(f"-1.7 {word}" for word in others)]
    graph = build_decoding_graph(lang, arpa_lm(tmp_path, unigrams, ["-0.1 <s> RARE"]))
    scores = say(lang, "r:1 a:2 a:2")
    scores[0] = 0
    assert GraphDecoder(graph, beam=4, max_active=8, min_active=0).decode(scores).text == "RARE"


def test_an_lm_must_let_some_sentence_end(tmp_path):
    lang, unigrams = lexicon_lang(tmp_path), ["-99 <s>", "-99 </s>", "-1 X", "-1 Z"]
    graph = build_decoding_graph(lang, arpa_lm(tmp_path, unigrams, ["-1 Z </s>"]))
    assert GraphDecoder(graph).decode(say(lang, "b:1 b:1")).reached_final
    with pytest.raises(InputError, match="no sentence can end"):
        build_decoding_graph(lang, arpa_lm(tmp_path, unigrams, ["-1 Z X"]))


def test_the_cached_graph_is_reused_rebuilt_if_damaged_and_follows_the_lm(tmp_path, monkeypatch):
    monkeypatch.setenv("LFMMI_CACHE_DIR", str(tmp_path / "cache"))
    lang = lexicon_lang(tmp_path)
    scores = say(lang, "b:2 b:2", 20)

    def decode(words):
        return GraphDecoder(cached_decoding_graph(lang, ArpaLm.uniform(words))).decode(scores).text

    assert decode("XZ") == "Z"
    (entry,) = user_cache_dir().glob("graph-*")
    made = entry.stat().st_ino
    assert decode("XZ") == "Z" and entry.stat().st_ino == made
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-200])
    assert decode("XZ") == "Z" and entry.read_bytes() == whole
    assert "Z" not in decode("XY")
