"""The vocabulary of a CTC model of `transformers`, as our units."""

from typing import Any

import numpy as np
import torch

from lfmmi.audio.waveform import SAMPLE_RATE
from lfmmi.errors import InputError
from lfmmi.lang.lang import Lang
from lfmmi.lang.topology import Hmm
from lfmmi.lang.units.base import BLANK, SPACE
from lfmmi.lang.units.characters import Characters
from lfmmi.text.words import is_tag, letter_case

# On audio with no speech, the blank beats a token that was never trained by far more nats.
_DECISIVE_MARGIN = 5.0


def read_vocabulary(source: str, model: Any, tokenizer: Any) -> tuple[list[int], Lang]:
    """Return the model's columns in our order, and its units.

    Our order starts with the blank, and then the word delimiter if the model has one.
    """
    size = model.lm_head.out_features
    # Tokens that the tokenizer added may lie past the model's columns, or be another language's.
    vocabularies = tokenizer.get_vocab(), tokenizer.encoder
    names = {
        column: token
        for vocabulary in vocabularies
        for token, column in vocabulary.items()
        if column < size
    }
    blank = _blank_column(source, model, tokenizer, names)
    columns = {token: column for column, token in names.items() if column != blank}
    _check_characters(source, [token for token in columns if not _is_special(token, tokenizer)])
    delimiters = (tokenizer.word_delimiter_token, " ", "\u2581")
    space = [columns[token] for token in delimiters if token in columns][:1]
    others = [column for column in range(size) if column not in (blank, *space)]
    tokens = [names.get(column, f"<unused{column}>") for column in others]
    if tokenizer.do_lower_case:
        tokens = [token.lower() for token in tokens]
    if space:
        # As the silence, the space may also begin and end an utterance, where these models put one.
        units = Characters([BLANK, SPACE, *tokens], silence=1)
    else:
        units = Characters([BLANK, *tokens], silence=None)
    hmm = Hmm("ctc", size, np.zeros(0, np.int64))
    return [blank, *space, *others], Lang(units, hmm, None, letter_case(tokens))


def _blank_column(source: str, model: Any, tokenizer: Any, names: dict[int, str]) -> int:
    """The blank is the padding token, but a model's files may disagree on which that is.

    `transformers` trains with the config's, and decodes with the tokenizer's. fairseq trains with
    column 0, which it calls `<s>`, and its converted models do not always say so.
    """
    configured = model.config.pad_token_id
    candidates = [configured] if _is_special(names.get(configured, ""), tokenizer) else []
    candidates += [column for column, token in names.items() if token == tokenizer.pad_token]
    if names.get(0) == "<s>":
        candidates.append(0)
    if configured in range(model.lm_head.out_features) and configured not in names:
        candidates.insert(0, configured)  # Some vocabularies list only what is written.
    if not candidates:
        raise InputError(
            f"{source}: its vocabulary has no padding token to be CTC's blank. Set pad_token in "
            "its tokenizer_config.json."
        )
    if len(set(candidates)) == 1:
        return int(candidates[0])
    noise = np.random.default_rng(0).standard_normal((1, SAMPLE_RATE), np.float32)
    with torch.no_grad():
        scores = model(torch.from_numpy(1e-3 * noise)).logits[0, :, candidates].mean(0)
    is_decisive = scores.max() - scores[0] > _DECISIVE_MARGIN
    return int(candidates[int(scores.argmax()) if is_decisive else 0])


def _is_special(token: str, tokenizer: Any) -> bool:
    return is_tag(token) or token in (tokenizer.pad_token, tokenizer.unk_token)


def _check_characters(source: str, tokens: list[str]) -> None:
    if 2 * sum(len(token) > 1 for token in tokens) >= len(tokens):
        raise InputError(
            f"{source}: its vocabulary is not characters. Choose another model, or train on its "
            "encoder with model/encoder=pretrained."
        )
