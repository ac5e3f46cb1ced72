"""SentencePiece units. Piece k is token k + 1."""

from __future__ import annotations

import io
import math
import re
import struct
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from lfmmi.errors import InputError
from lfmmi.files.sentencepiece_model import read_sentencepiece_model
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lexicon import Entries
from lfmmi.lang.units.base import BLANK, SILENCE, Spelling, Units
from lfmmi.text.words import (
    Vocabulary,
    composed,
    is_tag,
    letter_case,
    merge_spellings,
    other_spellings,
)

DEFAULT_VOCAB_SIZE = 500
_MAX_TRAINING_SENTENCES = 1_000_000


class Subwords(Units):
    """Words are split one at a time, so a transcript and a decoding graph spell them alike.

    Args:
        model: (bytes,) uint8, a serialised SentencePiece model.
        whole_tags: a tag with no piece of its own is the unknown piece, and is never spelt out.
    """

    kind = "subwords"
    remedy = "The SentencePiece model turns them into nothing; remove them from the text."

    def __init__(
        self,
        tokens: Sequence[str],
        silence: int | None,
        model: NDArray[np.uint8],
        whole_tags: bool,
    ) -> None:
        super().__init__(tokens, silence)
        self._whole_tags = whole_tags
        self._model = np.asarray(model).tobytes()
        self._processor = SentencePieceProcessor(model_proto=self._model)

    @classmethod
    def build(cls, transcripts: Sequence[str], config: LangConfig, silence: bool) -> Subwords:
        path = config.sentencepiece_model
        model = _read(path) if path else _train(transcripts, config)
        processor = SentencePieceProcessor(model_proto=model)
        tokens = [BLANK, *map(processor.id_to_piece, range(len(processor)))]
        return cls(
            [*tokens, SILENCE] if silence else tokens,
            len(tokens) if silence else None,
            np.frombuffer(model, np.uint8),
            any(map(is_tag, {word for text in transcripts for word in text.split()})),
        )

    def extended(self, counts: Counter[str], config: LangConfig, entries: Entries) -> Units:
        """Each character that no piece holds becomes a piece, as rare as the rarest."""
        processor = self._processor
        oov = [composed(word) for word in counts if not (is_tag(word) or self.own_spellings(word))]
        pieces = {piece for word in oov for piece in processor.encode(word, out_type=str)}
        new = sorted(set("".join(pieces - self.ids.keys())) - self.ids.keys())
        score = struct.pack("<f", min(map(processor.get_score, range(len(processor)))))
        model = self._model
        for text in map(str.encode, new):
            # Append the protobuf field `pieces {piece, score}`, which extends the model's list.
            model += bytes([0x0A, len(text) + 7, 0x0A, len(text)]) + text + b"\x15" + score
        end = len(processor) + 1
        return Subwords(
            [*self.tokens[:end], *new, *self.tokens[end:]],
            None if self.silence is None else self.silence + len(new),
            np.frombuffer(model, np.uint8),
            self._whole_tags,
        )

    @property
    def unknown_token(self) -> int:
        return self._processor.unk_id() + 1

    def _oov_spellings(self, word: str) -> tuple[Spelling, ...]:
        tokens = tuple([piece + 1 for piece in self._processor.encode(word)])
        if is_tag(word):
            tokens = (self.unknown_token,)
        return (Spelling(tokens),) if tokens else ()

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        if is_tag(word) and (tag := Vocabulary(self._tags).find(word)):
            return (Spelling((self._tags[tag],)),)
        if self._whole_tags and is_tag(word):
            return ()
        for letters in other_spellings(word, self._case):
            tokens = tuple([piece + 1 for piece in self._processor.encode(letters)])
            if tokens and self.unknown_token not in tokens:
                return (Spelling(tokens),)
        return ()

    @cached_property
    def _case(self) -> str | None:
        return letter_case(token.lstrip("▁") for token in self.tokens)

    @cached_property
    def _tags(self) -> dict[str, int]:
        """The pieces that are a whole tag."""
        model = self._processor
        return {
            tag: piece + 1
            for piece in range(len(model))
            if is_tag(tag := model.id_to_piece(piece).lstrip("▁"))
            and not (model.is_byte(piece) or model.is_control(piece) or model.is_unknown(piece))
        }

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [token - 1 for token in tokens if token != self.silence]
        tags = {token - 1 for token in self._tags.values()}
        # A tag is decoded apart from its neighbours, so that it is a word of its own.
        runs = groupby(pieces, lambda piece: piece if piece in tags else None)
        return " ".join(" ".join(self._processor.decode([*run]) for _, run in runs).split())

    def state_dict(self) -> dict[str, Any]:
        model = np.frombuffer(self._model, np.uint8).copy()
        return {**super().state_dict(), "model": model, "whole_tags": self._whole_tags}


def _read(path: str) -> bytes:
    processor, model = read_sentencepiece_model(path)
    pieces = [processor.id_to_piece(piece) for piece in range(len(processor))]
    marks_words = "▁" in "".join(processor.encode("a", out_type=str))
    if not marks_words or any("▁" in piece.strip("▁") for piece in pieces):
        raise InputError(
            f"{path}: its pieces span words, or do not mark the first one. Train it with "
            "SentencePiece's defaults, split_by_whitespace and add_dummy_prefix."
        )
    return model


def _train(transcripts: Sequence[str], config: LangConfig) -> bytes:
    spelt = merge_spellings(Counter(word for text in transcripts for word in text.split()))
    tags = set(filter(is_tag, spelt.values()))
    kept = (
        [spelt[word] for word in text.split() if spelt[word] not in tags] for text in transcripts
    )
    sentences = sorted(" ".join(words) for words in kept if words)
    if not sentences:
        raise InputError("The training transcripts hold only tags. Check the corpus's text.")
    size = config.vocab_size or DEFAULT_VOCAB_SIZE
    model, stride = io.BytesIO(), math.ceil(len(sentences) / _MAX_TRAINING_SENTENCES)
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sentences[::stride]),
            model_writer=model,
            model_type=config.units,
            vocab_size=size,
            hard_vocab_limit=False,  # A small corpus has fewer pieces to give.
            character_coverage=1.0,
            normalization_rule_name="identity",  # Hypotheses must match references as written.
            max_sentence_length=1 << 22,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # The result depends on the number.
            minloglevel=2,
            user_defined_symbols=[f"▁{tag}" for tag in sorted(tags)],
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"lang.vocab_size is {size}, too few for the transcripts' characters. "
                f"Give at least {needed[1]}."
            ) from None
        raise InputError(f"SentencePiece cannot learn from these transcripts: {error}") from None
    return model.getvalue()
