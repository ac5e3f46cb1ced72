"""The ways in which a numeral, a symbol or an abbreviation may be read aloud.

The audio chooses among them, so an unlikely reading does little harm.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from lfmmi.errors import InputError

# A sum of money or a number, with what may follow it: an ordinal's ending, or a decade's s.
NUMERAL = re.compile(r"([$£€]?)(\d+(?:[.,]\d+)*)((?:st|nd|rd|th|['\u2019]?s)\b)?", re.IGNORECASE)
_ROMAN = re.compile(r"C{0,3}(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_MOST_DIGITS = 30
_CURRENCIES = {"$": ("dollar", "cents"), "£": ("pound", "pence"), "€": ("euro", "cents")}
_ENGLISH = {
    "mr": ["mister"],
    "mrs": ["missus"],
    "dr": ["doctor", "drive"],
    "st": ["saint", "street"],
    "etc": ["et cetera"],
    "vs": ["versus"],
    "&": ["and"],
    "%": ["percent", "per cent"],
    "+": ["plus"],
    "=": ["equals"],
    "@": ["at"],
    "°": ["degrees"],
}


def check_language(language: str) -> None:
    if language == "en":  # The default needs no import.
        return
    from num2words import CONVERTER_CLASSES

    if not isinstance(language, str) or not {language, language[:2]} & CONVERTER_CLASSES.keys():
        known = ", ".join(sorted(CONVERTER_CLASSES))
        raise InputError(f"Numerals cannot be read in language={language}. Choose from {known}.")


def expansions(word: str, language: str) -> list[str]:
    """What else a word with no digits may stand for."""
    found = list(_ENGLISH.get(word.lower(), ())) if language.startswith("en") else []
    if word not in ("", "I") and _ROMAN.fullmatch(word):
        values = [_ROMAN_VALUES[letter] for letter in word]
        number = sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
        ordinals = list(_said(number, language, "ordinal"))
        found += [*_said(number, language), *ordinals]
        found += [f"the {each}" for each in ordinals if language.startswith("en")]
    return found


def numeral_readings(numeral: re.Match[str], language: str) -> list[str]:
    """For a match of `NUMERAL`, likeliest first."""
    currency, number, ending = numeral[1], numeral[2], (numeral[3] or "").lower()
    english, digits = language.startswith("en"), re.sub(r"\D", "", number)
    if len(digits) > _MOST_DIGITS:
        return []
    found: list[str] = []
    if re.fullmatch(r"\d+|\d{1,3}([.,]\d{3})+", number):
        value = int(digits)
        if ending in ("st", "nd", "rd", "th"):
            found += _said(value, language, "ordinal")
        else:
            found += _said(value, language, "year") if len(number) == 4 and not currency else ()
            found += _said(value, language)
            found += _said(value, language, "ordinal") if 0 < value <= 31 else ()  # A date.
    if decimal := re.fullmatch(r"(.+)[.,](\d+)", number):
        whole, fraction = int(re.sub(r"\D", "", decimal[1])), decimal[2]
        found += _said(Decimal(f"{whole}.{int(fraction):0{len(fraction)}}"), language)
        if len(fraction) == 2 and english:  # A price or a time.
            units, cents = next(_said(whole, "en")), next(_said(int(fraction), "en"))
            found += [f"{units} {cents}" if int(fraction) else units]
            if currency and int(fraction):
                unit, cent = _CURRENCIES[currency]
                found += [f"{units} {unit}{'s' * (whole != 1)} and {cents} {cent}"]
    if not ending and not currency:
        found.append(" ".join(word for each in digits for word in _said(int(each), language)))
    if english:
        if ending.endswith("s"):
            found = [re.sub("y$", "ie", each) + "s" for each in found]
        if currency:
            unit = _CURRENCIES[currency][0] + "s" * (number != "1")
            found = [f"{each} {unit}" for each in found if " cent" not in each] + found
        if digits[0] == "0" and not ending:
            found += [found[-1].replace("zero", "oh"), *["o'clock"] * (digits == "00")]
        found += [each.replace(" and ", " ") for each in found]
        found += [re.sub("^one (?=hundred|thousand|million)", "a ", each) for each in found]
    return list(dict.fromkeys(filter(None, found)))


def _said(number: int | Decimal, language: str, form: str = "cardinal") -> Iterator[str]:
    from num2words import num2words

    # Each of its languages lacks some forms and sizes, and fails on them in its own way.
    with suppress(Exception):
        yield num2words(number, lang=language, to=form)
