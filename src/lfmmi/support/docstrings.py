"""Reading the parts of a docstring, for help texts and the reference."""

import re
from typing import NamedTuple

_HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?:(?: .*)?\n)*)", re.M)
_ENTRY = re.compile(r"^    (\S[^:\n]*):\s(.*(?:\n {5,}.*)*)", re.M)


class Docstring(NamedTuple):
    """Its prose, and the indented text under each heading, such as "Args"."""

    text: str
    sections: dict[str, str]

    @classmethod
    def parse(cls, docstring: str) -> "Docstring":
        """`docstring` has no common indentation, as `inspect.cleandoc` leaves it."""
        docstring += "\n"
        return cls(_HEADING.sub("", docstring).strip(), dict(_HEADING.findall(docstring)))

    def entries(self, heading: str) -> dict[str, str]:
        """The `name: meaning` entries of a section."""
        found = _ENTRY.findall(self.sections.get(heading, ""))
        return {name: " ".join(meaning.split()) for name, meaning in found}
