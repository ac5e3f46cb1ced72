"""Tables from a `kind` to a class, for all that a checkpoint or a corpus names.

A kind is only ever looked up here, so a stored description cannot name code to run.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

from lfmmi.errors import InputError
from lfmmi.support.settings import suggestion

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    """The kinds of one setting.

    Args:
        setting: the key that chooses, such as "model.kind".
        function: the public function that registers, for messages.
        built_in: by kind, the entry or its "module:name", which is imported when first chosen.
    """

    def __init__(self, setting: str, function: str, built_in: Mapping[str, Entry | str]) -> None:
        self._setting, self._function = setting, function
        self.entries: dict[str, Any] = dict(built_in)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __getitem__(self, kind: object) -> Entry:
        if not isinstance(kind, str) or kind not in self.entries:
            raise InputError(
                f"There is no {self._setting} {kind!r}. {suggestion(str(kind), self)} One of your "
                f"own needs {self._function} first; to a command, give imports=[its module]."
            )
        entry = self.entries[kind]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def register(self, kind: str, entry: Entry) -> None:
        """A name that is taken is refused, unless the same definition is run again."""
        if not isinstance(kind, str) or not callable(entry):
            raise InputError(f"{self._function} takes a name, and then a class or function.")
        if kind in self.entries and _origin(self.entries[kind]) != _origin(entry):
            raise InputError(f"There is already a {self._setting} {kind!r}. Choose another name.")
        self.entries[kind] = entry


def _origin(entry: Any) -> Any:
    """What stays the same when a notebook's cell defines the entry a second time."""
    name = getattr(entry, "__qualname__", "<lambda>")
    return entry if name.endswith("<lambda>") else (entry.__module__, name)
