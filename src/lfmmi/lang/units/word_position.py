"""Position-dependent phones: a phone has a second token for when it starts a word.

The network can then tell "ice cream" from "I scream", which otherwise only the word LM can.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from lfmmi.lang.lexicon import Entries
from lfmmi.lang.units.homophones import copy_of, plain_phone
from lfmmi.text.words import Vocabulary

_INITIAL = "initial position"  # It has a space, so no word's own copy has this name.


def initial_copies(
    entries: Entries, counts: Counter[str], min_count: int, silence: str | None
) -> set[str]:
    """Name a word-initial token for each phone that is common both first in a word and later.

    A phone that is seen under `min_count` times in either place keeps one token. Otherwise a new
    word could need a token that was never trained.
    """
    listed, first, later = Vocabulary(entries), Counter[str](), Counter[str]()
    for word, count in counts.items():
        options = entries.get(listed.respell(word), ())
        first.update({phones[0]: count for phones in options})
        later.update({phone: count for phones in options for phone in phones[1:]})
    return {
        copy_of(phone, _INITIAL)
        for phone, count in (first & later).items()
        if count >= min_count and phone != silence and phone == plain_phone(phone)
    }


def token_ids(phones: Sequence[str], ids: Mapping[str, int]) -> tuple[int, ...]:
    """A word's tokens, from its phones. The first is the word-initial copy, where there is one."""
    tokens = [ids[phone] for phone in phones]
    if tokens:
        tokens[0] = ids.get(copy_of(phones[0], _INITIAL), tokens[0])
    return tuple(tokens)
