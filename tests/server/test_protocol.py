"""Vosk's protocol, as its clients use it."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.frames import Frame, Opcode

from lfmmi import Endpoints
from lfmmi.lang import Lang, LangConfig
from lfmmi.server.phrase_list import PhraseList
from tests.server.clients import (
    EOF,
    RESET,
    ask,
    client,
    closing,
    configure,
    handshake,
    pcm,
    plain_socket,
    recognize,
    send_audio,
    texts,
    tone_recognizer,
)


def timed_words(replies):
    return [word for reply in replies for word in reply.get("result", [])]


def test_a_client_with_no_config_gets_partials_and_then_the_stream_s_results(address, recognizer):
    audio = pcm("AB CA", "BC AB")
    replies = recognize(address, audio)
    assert texts(replies) == ["AB CA", "BC AB"]
    assert {"partial": ""} in replies and {"partial": "AB CA"} in replies
    assert all(reply.keys() in ({"partial"}, {"result", "text"}) for reply in replies)
    stream = recognizer.stream(8000)
    words = [word for sentence in stream.accept(audio) + stream.finish() for word in sentence.words]
    assert timed_words(replies) == [
        {
            "word": word.label,
            "start": word.start,
            "end": word.end,
            "conf": pytest.approx(math.exp(word.score), abs=1e-6),
        }
        for word in words
    ]


def test_sentences_that_end_in_one_message_get_one_reply(address):
    audio = pcm("AB CA", "BC AB", "CA BC")
    replies = recognize(address, audio, size=len(audio))
    assert [reply["text"] for reply in replies] == ["AB CA BC AB", "CA BC"]
    assert timed_words(replies) == timed_words(recognize(address, audio))


@pytest.mark.parametrize("size", [333, 8001])
def test_a_piece_may_end_inside_a_sample(address, size):
    audio = pcm("AB CA")
    assert recognize(address, audio, size)[-1] == recognize(address, audio)[-1]


def test_empty_messages_are_answered_with_vosk_s_spacing(address):
    with client(address, "/asr/en/") as websocket:
        websocket.send(b"")
        assert websocket.recv(30) == '{"partial" : ""}'
        websocket.send(EOF)
        assert websocket.recv(30) == '{"text" : ""}'


@pytest.mark.parametrize("eof", [EOF, '{"eof":1}', '{ "eof": true }\n'])
def test_eof_alone_gets_an_empty_result(address, eof):
    with client(address) as websocket:
        assert ask(websocket, eof) == {"text": ""}
        assert closing(websocket).code == 1000


@pytest.mark.parametrize("rate", [16000, 48000.0, "44100", "16000.0"])
def test_a_sample_rate_is_any_kind_of_number(address, rate):
    audio = pcm("CA BC", rate=int(float(rate)))
    assert texts(recognize(address, audio, sample_rate=rate, unheard_of=1)) == ["CA BC"]


def test_reset_gives_the_result_and_the_times_carry_on(address):
    audio = pcm("AB CA")
    with client(address) as websocket:
        results = []
        for _ in range(2):
            send_audio(websocket, audio)
            results.append(ask(websocket, RESET))
        assert ask(websocket, RESET) == {"text": ""}
    assert texts(results) == ["AB CA", "AB CA"]
    first, second = ([word["start"] for word in result["result"]] for result in results)
    assert second == pytest.approx([start + len(audio) / 16000 for start in first])


def test_configs_add_up_and_repeating_one_changes_nothing(address):
    audio = pcm("AB CA", rate=16000)
    with client(address) as websocket:
        configure(websocket, words=0)
        for start in range(0, len(audio), 1000):
            configure(websocket, sample_rate=16000)
            assert "partial" in ask(websocket, audio[start : start + 1000])
        assert ask(websocket, EOF) == {"text": "AB CA"}


def test_a_late_config_applies_from_there_on_and_loses_no_words(address):
    with client(address) as websocket:
        replies = send_audio(websocket, pcm("AB CA"))
        configure(websocket, sample_rate=16000)
        replies += [*send_audio(websocket, pcm("BC AB", rate=16000)), ask(websocket, EOF)]
    assert texts(replies) == ["AB CA", "BC AB"]


def test_alternatives_are_the_stream_s_and_the_best_has_times(start_server):
    recognizer = tone_recognizer(lambda function: lambda features: function(features) / 8)
    address, audio = start_server(recognizer), pcm("AB CA")
    stream = recognizer.stream(8000, nbest=3)
    (sentence,) = stream.accept(audio) + stream.finish()
    alternatives = recognize(address, audio, max_alternatives=3)[-1]["alternatives"]
    assert len(alternatives) == 3
    assert [(entry["text"], entry["confidence"]) for entry in alternatives] == [
        (text, pytest.approx(score)) for text, score in sentence.alternatives
    ]
    assert [word["word"] for word in alternatives[0]["result"]] == ["AB", "CA"]
    empty = recognize(address, b"", max_alternatives=1000)
    assert empty == [{"alternatives": [{"confidence": 1.0, "text": ""}]}]


@pytest.mark.parametrize(
    ("phrases", "said", "expected"),
    [
        (["ab ca", "bc"], "CA AB", "ca ab"),  # In any order, and in the client's case.
        (["Cab", ""], "CAB", "Cab"),  # A word that the LM lacks.
        (["ab", "x9"], "AB", "ab"),  # One that cannot be spelt.
        (["ab", "[unk]"], "AB CA BC AB", "ab [unk] ab"),
        (["cab [unk]"], "CAB BC", "cab [unk]"),
        ([], "AB CA", "AB CA"),
    ],
)
def test_a_phrase_list_limits_the_words(address, phrases, said, expected):
    replies = recognize(address, pcm(said), phrase_list=phrases)
    assert texts(replies) == [expected]
    assert [word["word"] for word in timed_words(replies)] == expected.split()
    if phrases:
        heard = {word for reply in replies for word in reply.get("partial", "").split()}
        assert heard <= set(" ".join(phrases).split())


def test_listed_words_are_found_in_a_script_with_no_spaces():
    lang = Lang.build(["你好世界再见"], LangConfig(), mmi=False)
    phrase_list = PhraseList(("你好", "再见", "[unk]"), lang)
    assert phrase_list.rewritten_text("你好世界再见") == "你好 [unk] 再见"


def test_the_pause_that_ends_a_sentence_is_a_setting(start_server):
    address = start_server(endpoints=Endpoints(pause=8))
    assert texts(recognize(address, pcm("AB CA", " BC AB"))) == ["AB CA BC AB"]


def test_a_greedy_search_gives_confidences_too(start_server):
    address = start_server(tone_recognizer(method="greedy"))
    words = timed_words(recognize(address, pcm("AB CA")))
    assert [0.9 < word["conf"] < 1 for word in words] == [True, True]


def test_asterisk_s_handshake_and_its_hanging_up_after_eof(address):
    with plain_socket(address) as sock:
        assert handshake(sock, "Host: localhost", "Sec-WebSocket-Protocol: ws") == 101
        sock.sendall(Frame(Opcode.BINARY, bytes(3200)).serialize(mask=True))
        assert json.loads(sock.recv(1000)[2:]) == {"partial": ""}
        frames = [Frame(Opcode.TEXT, EOF.encode()), Frame(Opcode.CLOSE, b"\x03\xe8")]
        sock.sendall(b"".join(frame.serialize(mask=True) for frame in frames))
    assert texts(recognize(address, pcm("AB"))) == ["AB"]


def test_a_client_may_send_everything_before_it_reads(address):
    audio = pcm("AB CA", "BC AB")
    with client(address, max_queue=None) as websocket:
        for start in range(0, len(audio), 320):
            websocket.send(audio[start : start + 320])
        websocket.send(EOF)
        replies = [json.loads(reply) for reply in websocket]
    assert replies == recognize(address, audio, 320)


def test_clients_at_once_get_what_each_gets_alone(address):
    jobs = [
        (pcm(first, second), settings)
        for first, second in [("AB CA", "BC"), ("CA BC", "AB"), ("BC AB", "CA")]
        for settings in ({}, {"max_alternatives": 2}, {"phrase_list": ["ab", "ca", "bc"]})
    ]

    def run(job):
        return recognize(address, job[0], **job[1])

    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(run, jobs))
    assert together == list(map(run, jobs))
