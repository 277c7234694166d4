"""Lets another process open a lazy dict for itself, where sending it would copy its files."""

from collections.abc import Callable, Iterable
from typing import Any


class _Origin:
    """Counts the changes of structure to what one call opened, its children included."""

    changes = 0


class Recipe:
    """A call that gives the same dict again, for as long as that has not been changed."""

    def __init__(
        self, make: Callable[..., Any], *arguments: Any, members: Iterable["Recipe"] | None = None
    ) -> None:
        """`members` is for a dict that passes each change on to the dicts in its `arguments`."""
        self.call = make, arguments
        self._origin = _Origin()
        self._changes_seen = 0
        self._changed: list[_Origin] = (
            [self._origin] if members is None else [o for each in members for o in each._changed]
        )

    @property
    def is_current(self) -> bool:
        return self._changes_seen == self._origin.changes

    def note_change(self) -> None:
        for origin in self._changed:
            origin.changes += 1

    def then(self, step: Callable[[Any, Any], Any], argument: Any) -> "Recipe":
        """The recipe for `step(the dict, argument)`, which holds until the next change."""
        result = Recipe(_apply, *self.call, step, argument)
        result._origin, result._changed = self._origin, self._changed
        result._changes_seen = self._origin.changes
        return result


def _apply(make: Any, arguments: tuple[Any, ...], step: Any, argument: Any) -> Any:
    return step(make(*arguments), argument)
