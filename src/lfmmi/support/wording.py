"""Numbers in messages."""


def counted(number: int, singular: str, plural: str | None = None) -> str:
    """Such as "1 epoch" and "1,200 epochs". Give `plural` unless it only adds an s.

    A verb can agree too: `counted(number, "word is", "words are")`.
    """
    if number == 1:
        return f"1 {singular}"
    return f"{number:,} {plural or singular + 's'}"
