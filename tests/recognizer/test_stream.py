import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from lfmmi import Endpoints, InputError, Recognizer
from lfmmi.audio.features import Extractor
from lfmmi.audio.pause_cutter import PauseCutter
from lfmmi.recognizer.searches.graph_sentence import GraphSentence
from tests.recognizer.numpy_models import RATE, recognizer, say

SEARCHES = [
    ("ctc", "greedy"),
    ("ctc", "beam"),
    ("ctc", "graph"),
    ("transducer", "greedy"),
    ("transducer", "beam"),
]


def silence(seconds):
    return 1e-4 * np.random.default_rng(1).standard_normal(round(seconds * RATE))


TALK = np.concatenate([silence(7), say("AB CA"), silence(3), say("BC AB")])


def sentences_of(stream, samples, cuts=()):
    found = [sentence for piece in np.split(samples, cuts) for sentence in stream.accept(piece)]
    return found + stream.finish()


def texts(sentences):
    return [sentence.text for sentence in sentences]


def of_whole_utterances(model):
    traits = replace(model.description.traits, context=None)
    return Recognizer(replace(model.description, traits=traits), model.load_search().network)


@pytest.mark.parametrize(("kind", "method"), SEARCHES)
def test_sentences_end_at_pauses_however_the_audio_is_cut(kind, method):
    model = recognizer(kind, method=method)
    whole = sentences_of(model.stream(RATE), TALK)
    assert texts(whole) == ["AB CA", "BC AB"]
    starts = [word.start for sentence in whole for word in sentence.words]
    assert starts == pytest.approx([7.1, 7.7, 11.2, 11.8], abs=0.03)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(TALK), 200))
    assert sentences_of(model.stream(RATE), TALK, cuts) == whole


@pytest.mark.parametrize(("kind", "method"), SEARCHES)
def test_one_sentence_is_what_transcribe_gives(kind, method):
    model, samples = recognizer(kind, method=method, nbest=3), say("CA BC")
    (sentence,) = sentences_of(model.stream(RATE), samples)
    offline = model.transcribe(samples, sample_rate=RATE)
    assert (sentence.words, sentence.alternatives) == (offline.words, offline.alternatives)


@pytest.mark.parametrize(("kind", "method"), SEARCHES)
def test_partial_words_come_while_they_are_spoken(kind, method):
    stream, seen = recognizer(kind, method=method).stream(RATE, step=0.03), []
    for piece in np.split(say("AB CA"), 11):
        assert stream.accept(piece) == []
        seen.append(stream.partial)
    assert (seen[0], seen[4], seen[10]) == ("", "AB", "AB CA")
    assert texts(stream.accept(silence(2.5))) == ["AB CA"]
    assert stream.partial == "" and stream.finish() == []


def test_partial_words_are_spelt_if_the_lm_lacks_them():
    stream = recognizer(method="graph", spelling_cost=0.1).stream(RATE)
    stream.accept(np.concatenate([say("AB CBAC AB"), silence(0.2)]))
    assert stream.partial == "AB CBAC AB"


@pytest.mark.parametrize("pause", [0.8, 3.0])
@pytest.mark.parametrize(("method", "share"), [("greedy", 1), ("graph", 0.5)])
def test_the_delay_of_an_endpoint_is_a_setting(method, share, pause):
    stream = recognizer(method=method).stream(RATE, endpoints=Endpoints(pause), step=0.05)
    assert stream.accept(say("AB CA")[: RATE * 1]) == []
    assert stream.accept(silence(share * pause - 0.15)) == []
    assert texts(stream.accept(silence(0.3))) == ["AB CA"]


@pytest.mark.parametrize("level", [0, 1e-3])
def test_a_steady_background_gives_no_words_and_shifts_no_times(level):
    model = recognizer()
    hear = model.load_search().network.scores
    letter = hear(Extractor(model.description.features)(say("A"), RATE))[13]
    gullible = Recognizer(
        replace(model.description, traits=replace(model.description.traits, context=(70, 50))),
        lambda features: np.where(after_long_silence(features)[:, None], letter, hear(features)),
    )

    def after_long_silence(features):
        loud = np.convolve(features.max(1) > 22, np.ones(121))[50 : 50 + len(features)]
        return loud == 0

    noise = level * np.random.default_rng(0).standard_normal(6 * RATE)
    samples = np.concatenate([say("BC"), noise, say("CB")])
    features = Extractor(model.description.features)(samples, RATE)
    assert after_long_silence(features).any()
    words = [word for s in sentences_of(gullible.stream(RATE), samples) for word in s.words]
    assert [word for word in words if word.end > 0.5 and word.start < 5.8] == []
    assert words[-1].end == pytest.approx(6.8, abs=0.03)


def test_a_transducers_partial_words_are_those_of_one_greedy_search():
    search = recognizer("transducer", method="greedy").load_search()
    logits = np.random.default_rng(0).normal(0, 2, (30, search.description.num_classes))
    scores = (logits - 20).astype(np.float32).repeat(2, 0)
    sentence = search.start_sentence(is_first=True)
    for chunk in np.split(scores, [1, 8, 9, 31]):
        sentence.advance(chunk)
    whole = search.decode_one(scores)
    assert whole.finished and len(whole.text) > 5 and sentence.progress().text == whole.text


def test_an_unlikely_end_waits_longer():
    needed = [Endpoints().pause_needed(3, cost) for cost in (1, 5, 9, None)]
    assert needed == [0.5, 1, 2, 1]


@pytest.mark.parametrize("method", ["greedy", "graph"])
def test_speech_with_no_pause_is_cut_between_words(method):
    text = " ".join(["AB CA BC"] * 6)
    stream = recognizer(method=method).stream(RATE, endpoints=Endpoints(max_sentence=3), step=0.4)
    sentences = sentences_of(stream, say(text))
    assert " ".join(texts(sentences)) == text
    assert all(s.words[-1].end - s.words[0].start <= 3.4 for s in sentences)


@pytest.mark.parametrize("nbest", [None, 2])
def test_a_cut_sentence_is_searched_again_only_for_its_alternatives(nbest, monkeypatch):
    model, text = recognizer(method="graph"), " ".join(["AB CA BC"] * 6)
    advance, counts = GraphSentence.advance, []

    def counted(sentence, scores):
        counts.append(len(scores))
        advance(sentence, scores)

    monkeypatch.setattr(GraphSentence, "advance", counted)
    stream = model.stream(RATE, nbest=nbest, endpoints=Endpoints(max_sentence=3), step=0.4)
    sentences = sentences_of(stream, say(text))
    assert " ".join(texts(sentences)) == text
    if nbest:
        assert [sentence.alternatives[0][0] for sentence in sentences] == texts(sentences)
    else:
        assert sum(counts) < 1.3 * len(say(text)) / RATE * 100


@pytest.mark.parametrize(("kind", "method"), SEARCHES)
def test_a_brief_pause_does_not_repeat_the_last_token(kind, method):
    stream = recognizer(kind, method=method).stream(RATE, endpoints=Endpoints(0.32), step=0.02)
    samples = np.concatenate([say("AB"), silence(1)])
    assert texts(sentences_of(stream, samples)) == ["AB"]


@pytest.mark.parametrize("seconds", [0.3, 7])
def test_an_lm_with_no_empty_sentence_puts_no_word_into_silence(seconds, tmp_path):
    unigrams = "-99 <s> -50\n-1 </s>\n-1 A 0"
    bigrams = "-7 <s> A\n0 A </s>"
    (tmp_path / "lm.arpa").write_text(
        f"\\data\\\nngram 1=3\nngram 2=2\n\n\\1-grams:\n{unigrams}\n\n"
        f"\\2-grams:\n{bigrams}\n\n\\end\\\n"
    )
    model = recognizer(method="graph", lm=tmp_path / "lm.arpa", beam=100.0)
    assert model.transcribe(silence(0.3), sample_rate=RATE).text == "A"
    assert sentences_of(model.stream(RATE), silence(seconds)) == []


def test_times_do_not_drift_if_a_shift_is_no_whole_number_of_samples():
    model = recognizer()
    features = replace(model.description.features, frame_shift=0.0101)  # 80.8 samples, so 80.
    odd = Recognizer(replace(model.description, features=features), model.load_search().network)
    samples = np.concatenate([silence(30), say("AB"), silence(2)])
    (sentence,) = sentences_of(odd.stream(RATE), samples)
    assert sentence.words[0].start == pytest.approx(30.1, abs=0.03)


def test_a_bang_does_not_make_background_of_all_later_speech():
    time = np.arange(120 * RATE) / RATE
    murmur = 0.01 * (2 + np.sin(8 * time)) * np.random.default_rng(0).standard_normal(len(time))
    murmur[:400] *= 25
    cutter = PauseCutter(RATE, 1.0, 5.0)
    pieces = [piece for second in np.split(murmur, 120) for piece in cutter.accept(second)]
    assert pieces[-1][0] > 100


def test_bytes_and_arrays_of_every_kind_agree():
    model, integers = recognizer(), (TALK * 32768).astype("<i2")
    expected = sentences_of(model.stream(RATE), integers / 32768)
    assert sentences_of(model.stream(RATE), integers) == expected
    assert sentences_of(model.stream(RATE), np.stack([integers, integers], 1), [1, 3]) == expected
    stream, data = model.stream(RATE), integers.tobytes()
    found = [s for at in range(0, len(data), 333) for s in stream.accept(data[at : at + 333])]
    assert found + stream.finish() == expected


def test_lists_and_alternatives_are_one_streams_own():
    model, samples = recognizer(method="graph", lattice_beam=100.0, beam=200.0), say("AB CA")
    (limited,) = sentences_of(model.stream(RATE, vocabulary=["AB", "CAB"]), samples)
    assert limited.text.split()[0] == "AB" and "CA" not in limited.text.split()
    (listed,) = sentences_of(model.stream(RATE, nbest=2), samples)
    (plain,) = sentences_of(model.stream(RATE), samples)
    assert (len(listed.alternatives), plain.alternatives, plain.text) == (2, [], "AB CA")
    assert all(word.score is not None for word in plain.words)


def test_streams_on_threads_are_as_when_alone():
    model = recognizer(method="graph")
    talks = [np.concatenate([say(text), silence(2)] * 3) for text in ["AB CA", "BC", "CA AB"] * 2]

    def run(samples):
        return sentences_of(model.stream(RATE), samples)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, talks)) == list(map(run, talks))


def test_a_model_of_whole_utterances_gives_sentences_and_no_partial_words():
    stream = of_whole_utterances(recognizer()).stream(RATE)
    assert stream.accept(TALK[: 8 * RATE]) == [] and stream.partial == ""
    (first,) = stream.accept(TALK[8 * RATE :])
    (second,) = stream.finish()
    assert (first.text, second.text) == ("AB CA", "BC AB")
    assert [first.words[0].start, second.words[0].start] == pytest.approx([7.1, 11.2], abs=0.03)


@pytest.mark.parametrize("is_live", [True, False])
@pytest.mark.parametrize("sound", [silence(5), say("AB CA BC " * 3)], ids=["silence", "speech"])
def test_memory_does_not_grow(is_live, sound):
    model = recognizer() if is_live else of_whole_utterances(recognizer())
    stream = model.stream(RATE, endpoints=Endpoints(max_sentence=2, no_speech=1), step=0.5)
    stream.accept(sound)
    tracemalloc.start()
    for _ in range(8):
        stream.accept(sound)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 200_000  # The features alone would take 320,000 bytes.


def test_bad_input_is_refused_and_spoils_nothing():
    model = recognizer()
    stream = model.stream(RATE)
    for piece in (np.array([np.nan]), np.zeros((2, 500)), np.zeros(5, np.uint8), "talk.wav"):
        with pytest.raises(InputError):
            stream.accept(piece)
    assert texts(sentences_of(stream, say("AB"))) == ["AB"]
    with pytest.raises(InputError, match="has finished"):
        stream.accept(b"")
    assert model.stream(RATE).finish() == of_whole_utterances(model).stream(RATE).finish() == []
    for options in ({"sample_rate": 0}, {"step": 0}, {"nbest": 0}, {"endpoints": 2}):
        with pytest.raises(InputError):
            model.stream(**options)
    with pytest.raises(InputError, match="pause"):
        Endpoints(pause=float("nan"))
