"""`@daylake.table`, which declares a pandas table."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from daylake.errors import DaylakeError
from daylake.tables.declarations import Input


@dataclass(frozen=True)
class PandasTable:
    """A function that `@daylake.table` has declared as a table, with its inputs, key and day."""

    function: Callable[..., Any]
    inputs: Mapping[str, Input]
    """By the function's parameter."""
    key: tuple[str, ...]
    day: str | None

    def __call__(self, *frames: Any, **named: Any) -> Any:
        """Call the function itself, so that the user's own tests still can."""
        return self.function(*frames, **named)


def table(
    *, inputs: Mapping[str, Input | str], key: Sequence[str] | str = (), day: str | None = None
) -> Callable[[Callable[..., Any]], PandasTable]:
    """Make a table of the DataFrame that a function returns. Each input arrives in the order of its key.

    A plain name in `inputs` means the whole table. An `Input` gives a window, which every build checks
    unless it has `checked=False`.
    """
    if not isinstance(inputs, Mapping) or not all(isinstance(one, Input | str) for one in inputs.values()):
        raise DaylakeError(
            "inputs must map each of the function's parameters to a table's name or a daylake.Input"
        )
    windows = {
        name: Input.whole(one.lower()) if isinstance(one, str) else replace(one, table=one.table.lower())
        for name, one in inputs.items()
    }
    if len({one.table for one in windows.values()}) < len(set(windows.values())):
        raise DaylakeError("inputs has two windows on one table; give it the wider one alone")

    def declare(function: Callable[..., Any]) -> PandasTable:
        try:
            inspect.signature(function).bind(**windows)
        except TypeError as error:
            raise DaylakeError(f"the parameters of {function.__name__} are not its inputs: {error}") from None
        return PandasTable(function, windows, (key,) if isinstance(key, str) else tuple(key), day)

    return declare
