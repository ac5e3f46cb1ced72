"""The ways in which a numeral, a symbol or an abbreviation may be read aloud.

The audio chooses among them, so an unlikely reading does little harm.
"""

import re
from contextlib import suppress
from decimal import Decimal

from lfmmi.errors import InputError

# A sum of money or a number, with what may follow it: an ordinal's ending, or a decade's s.
NUMERAL = re.compile(
    r"([$£€]?)(\d+(?:[\s'\u2019]\d{3}(?!\d))*(?:[.,]\d+)*)((?:st|nd|rd|th|['\u2019]?s)\b)?",
    re.IGNORECASE,
)
_ROMAN = re.compile(r"C{0,3}(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}
_MAX_DIGITS = 30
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
_CHINESE_DIGITS = "零一二三四五六七八九"
_CHINESE_POWERS = {10**8: "亿", 10**4: "万", 1000: "千", 100: "百", 10: "十"}


def check_language(language: str) -> None:
    if isinstance(language, str) and language[:2] in ("en", "zh"):
        return
    from num2words import CONVERTER_CLASSES

    if not isinstance(language, str) or not {language, language[:2]} & CONVERTER_CLASSES.keys():
        known = ", ".join(sorted({*CONVERTER_CLASSES, "zh"}))
        raise InputError(f"Numerals cannot be read in language={language}. Choose from {known}.")


def expansions(word: str, language: str) -> list[str]:
    """What else a word with no digits may stand for."""
    is_english = language.startswith("en")
    found = list(_ENGLISH.get(word.lower(), ())) if is_english else []
    if word not in ("", "I") and _ROMAN.fullmatch(word):
        values = [_ROMAN_VALUES[letter] for letter in word]
        number = sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
        ordinals = in_words(number, language, "ordinal")
        found += in_words(number, language) + ordinals
        if is_english:
            found += [f"the {ordinal}" for ordinal in ordinals]
    return found


def numeral_readings(numeral: re.Match[str], language: str) -> list[str]:
    """For a match of `NUMERAL`, likeliest first."""
    currency, ending = numeral[1], (numeral[3] or "").lower()
    groups = re.split(r"[\s'\u2019]", numeral[2])
    number = "".join(groups)
    digits = re.sub(r"\D", "", number)
    if len(digits) > _MAX_DIGITS:
        return []
    found: list[str] = []
    if re.fullmatch(r"\d+|\d{1,3}([.,]\d{3})+", number):
        value = int(digits)
        if ending in ("st", "nd", "rd", "th"):
            found += in_words(value, language, "ordinal")
        else:
            if len(numeral[2]) == 4 and not currency:
                found += in_words(value, language, "year")
            found += in_words(value, language)
            if 0 < value <= 31:  # A date.
                found += in_words(value, language, "ordinal")
    if decimal := re.fullmatch(r"(.+)[.,](\d+)", number):
        whole, fraction = int(re.sub(r"\D", "", decimal[1])), decimal[2]
        found += in_words(Decimal(f"{whole}.{int(fraction):0{len(fraction)}}"), language)
        if len(fraction) == 2 and language.startswith("en"):
            found += _price_or_time(whole, int(fraction), currency)
    if len(groups) > 1 and number.isdecimal():  # They may be two numbers after all.
        found.append(" ".join(word for group in groups for word in in_words(int(group), language)))
    if not ending and not currency:
        found.append(" ".join(word for digit in digits for word in in_words(int(digit), language)))
    if language.startswith("en"):
        found = _english_variants(found, currency, number, ending)
    return list(dict.fromkeys(filter(None, found)))


def in_words(number: int | Decimal, language: str, form: str = "cardinal") -> list[str]:
    """The number as a "cardinal", "ordinal" or "year": one reading, or none if that is unknown."""
    if language.startswith("zh"):  # num2words lacks it.
        return [_in_chinese(number)] if form == "cardinal" else []
    from num2words import num2words

    # Each of its languages lacks some forms and sizes, and fails on them in its own way.
    with suppress(Exception):
        return [num2words(number, lang=language, to=form)]
    return []


def _price_or_time(whole: int, hundredths: int, currency: str) -> list[str]:
    (units,), (cents,) = in_words(whole, "en"), in_words(hundredths, "en")
    if not hundredths:
        return [units]
    found = [f"{units} {cents}"]
    if currency:
        found.append(f"{units} {_unit(currency, whole)} and {cents} {_CURRENCIES[currency][1]}")
    return found


def _english_variants(found: list[str], currency: str, number: str, ending: str) -> list[str]:
    if ending.endswith("s"):
        found = [re.sub("y$", "ie", reading) + "s" for reading in found]
    if currency:
        unit = _unit(currency, 1 if number == "1" else 2)
        found = [f"{reading} {unit}" for reading in found if " cent" not in reading] + found
    if number[0] == "0" and not ending:
        found.append(found[-1].replace("zero", "oh"))
        if number == "00":
            found.append("o'clock")
    found += [reading.replace(" and ", " ") for reading in found]
    return found + [re.sub("^one (?=hundred|thousand|million)", "a ", text) for text in found]


def _unit(currency: str, amount: int) -> str:
    name = _CURRENCIES[currency][0]
    return name if amount == 1 else f"{name}s"


def _in_chinese(number: int | Decimal) -> str:
    def whole(value: int) -> str:
        for power, name in _CHINESE_POWERS.items():
            if value >= power:
                count, rest = divmod(value, power)
                skipped_place = "零" if rest * 10 < power else ""
                return whole(count) + name + (skipped_place + whole(rest) if rest else "")
        return _CHINESE_DIGITS[value]

    integer, _, fraction = format(Decimal(number), "f").partition(".")
    text = re.sub("^一十", "十", whole(int(integer)))
    if fraction:
        text += "点" + "".join(_CHINESE_DIGITS[int(digit)] for digit in fraction)
    return text
