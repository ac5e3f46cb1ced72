"""Letting the network tell apart words that sound the same.

With the same phones, only the word LM can choose between "oh" and "o". If one has its own copies
of its phones, the network can choose too, from the speech around it.
"""

from collections import Counter

from lfmmi.lang.lexicon import Entries
from lfmmi.text.words import Vocabulary

_IN_WORD = " in "  # No phone of a lexicon holds a space.


def split_homophones(
    entries: Entries, counts: Counter[str], min_count: int, silence: str | None
) -> Entries:
    """Copy the phones of each pronunciation that a commoner word has too.

    Only words that occur at least `min_count` times get copies, since nothing else trains those.
    """
    listed = Vocabulary(entries)
    seen: Counter[str] = Counter()
    for word, count in counts.items():
        seen[listed.respell(word)] += count
    common = [word for word in entries if seen[word] >= min_count]
    split, taken = dict(entries), set[tuple[str, ...]]()
    for word in sorted(common, key=lambda word: (-seen[word], word)):
        split[word] = {
            _copies(phones, word, silence) if phones in taken else phones: probability
            for phones, probability in entries[word].items()
        }
        taken.update(entries[word])
    return split


def copy_of(phone: str, place: str) -> str:
    """The name of a token for the phone in that word or position."""
    return f"{phone}{_IN_WORD}{place}"


def plain_phone(token: str) -> str:
    """The phone that a token is, or is a copy of."""
    return token.partition(_IN_WORD)[0]


def _copies(phones: tuple[str, ...], word: str, silence: str | None) -> tuple[str, ...]:
    return tuple(phone if phone == silence else copy_of(phone, word) for phone in phones)
