"""SentencePiece units. Piece k is token k + 1."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from lfmmi.errors import InputError
from lfmmi.files.missing import unreadable
from lfmmi.lang.config import LangConfig
from lfmmi.lang.units import BLANK, SILENCE, Spelling, Units

DEFAULT_VOCAB_SIZE = 500
_MOST_TRAINING_SENTENCES = 1_000_000


class Subwords(Units):
    """Words are split one at a time, so a transcript and a decoding graph spell them alike.

    Args:
        model: (bytes,) uint8, a serialised SentencePiece model.
    """

    kind = "subwords"
    remedy = "The SentencePiece model turns them into nothing; remove them from the text."

    def __init__(self, tokens: Sequence[str], silence: int | None, model: torch.Tensor) -> None:
        super().__init__(tokens, silence)
        self._model = model.cpu()
        self._processor = SentencePieceProcessor(model_proto=self._model.numpy().tobytes())

    @classmethod
    def build(cls, transcripts: Sequence[str], config: LangConfig, silence: bool) -> Subwords:
        path = config.sentencepiece_model
        model = _read(path) if path else _train(transcripts, config)
        processor = SentencePieceProcessor(model_proto=model)
        tokens = [BLANK, *map(processor.id_to_piece, range(len(processor)))]
        return cls(
            [*tokens, SILENCE] if silence else tokens,
            len(tokens) if silence else None,
            torch.frombuffer(bytearray(model), dtype=torch.uint8),
        )

    @property
    def unknown_token(self) -> int:
        return self._processor.unk_id() + 1

    def _oov_spellings(self, word: str) -> tuple[Spelling, ...]:
        tokens = tuple([piece + 1 for piece in self._processor.encode(word)])
        return (Spelling(tokens),) if tokens else ()

    def own_spellings(self, word: str) -> tuple[Spelling, ...]:
        return tuple(
            each for each in self._oov_spellings(word) if self.unknown_token not in each.tokens
        )

    def decode(self, tokens: Sequence[int]) -> str:
        pieces = [token - 1 for token in tokens if token != self.silence]
        return " ".join(self._processor.decode(pieces).split()) if pieces else ""

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "model": self._model}


def _read(path: str) -> bytes:
    try:
        model = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError, OSError):
        raise InputError(
            f"{path}: not a SentencePiece model. Give the .model file, not the .vocab."
        ) from None
    pieces = [processor.id_to_piece(piece) for piece in range(len(processor))]
    marks_words = "▁" in "".join(processor.encode("a", out_type=str))
    if not marks_words or any("▁" in piece.strip("▁") for piece in pieces):
        raise InputError(
            f"{path}: its pieces span words, or do not mark the first one. Train it with "
            "SentencePiece's defaults, split_by_whitespace and add_dummy_prefix."
        )
    return model


def _train(transcripts: Sequence[str], config: LangConfig) -> bytes:
    sentences = sorted(" ".join(words) for text in transcripts if (words := text.split()))
    size = config.vocab_size or DEFAULT_VOCAB_SIZE
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(sentences[:: -(-len(sentences) // _MOST_TRAINING_SENTENCES)]),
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
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise InputError(
                f"lang.vocab_size is {size}, too few for the transcripts' characters. "
                f"Give at least {needed[1]}."
            ) from None
        raise InputError(f"SentencePiece cannot learn from these transcripts: {error}") from None
    return model.getvalue()
