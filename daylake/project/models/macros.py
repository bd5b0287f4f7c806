"""The Jinja macros of a project, run in Jinja's sandbox."""

import re
import traceback
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import FunctionLoader, StrictUndefined, UndefinedError
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from daylake.errors import DaylakeError
from daylake.project.models.texts import MAX_FILE_BYTES, list_visible, read_text

MAX_DEPTH, MAX_STEPS = 50, 100_000
_DEFINITION = re.compile(r"\{#.*?#\}|\{%[-+]?\s*macro\s+([a-zA-Z]\w*)", re.DOTALL)


class Macros(SandboxedEnvironment):
    """A Jinja sandbox with the macros of some folders.

    If several folders define a name, the first one counts. A file is compiled only when it is used, so it can
    break no other.
    """

    intercepted_binops = frozenset("*")

    def __init__(self, folders: Sequence[Path]) -> None:
        super().__init__(undefined=StrictUndefined, loader=FunctionLoader(self._load), optimized=False)
        # The same files must always give the same SQL.
        del self.filters["random"], self.globals["lipsum"]
        self._paths, self._texts, self._files = dict[str, Path](), dict[str, str](), dict[str, list[str]]()
        for number, folder in enumerate(folders):
            taken, root = set(self._files), folder.parent.parent if number else folder.parent
            for path in list_visible(folder, "**/*.sql"):
                self._paths[file := path.relative_to(root).as_posix()] = path
                self._texts[file] = path.read_bytes().replace(b"\0", b"").decode(errors="replace")
                for name in _DEFINITION.findall(self._texts[file]):
                    if name and name not in taken:
                        self._files.setdefault(name, []).append(file)
                        self.globals[name] = partial(self._run, name)
        self._used, self._depth, self._steps = list[str](), 0, 0

    def expand(self, text: str) -> tuple[str, int]:
        """Run the `{{ ... }}` that the text starts with. Return its output and its own length."""
        self._used, self._depth, self._steps, source = [], 0, 0, ""
        try:
            for _, kind, token in self.lex(text):
                source += token
                if kind == "variable_end":
                    break
            return self.from_string(source).render(), len(source)
        except Exception as error:
            raise DaylakeError(self._explain(error)) from None

    def locate(self, variable: str) -> str:
        """Return a variable's file and line in the macros that have just run, to start a message."""
        for file in self._used:
            if found := re.search(rf"{re.escape(variable)}\b", text := self._texts[file]):
                return f"{file}, line {len(text[: found.end()].splitlines())}: "
        return ""

    def _explain(self, error: Exception) -> str:
        frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename in self._paths]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
        cause = str(getattr(error, "message", error)).rstrip(".")
        if isinstance(error, UndefinedError) and (name := re.fullmatch(r"'(\w+)' is undefined", cause)):
            cause += "".join(f"; did you mean {one}?" for one in get_close_matches(name[1], self._files, n=1))
        if cause.startswith("unexpected char '$'"):
            cause = "Jinja cannot read a variable; pass it on in quotes, as '$name'"
        return place + cause

    def _load(self, file: str) -> tuple[str, str, None]:
        try:
            return read_text(self._paths[file]), file, None
        except DaylakeError as error:
            raise DaylakeError(f"{file}: {error}") from None

    def _run(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        file, *others = self._files[name]
        if others:
            raise DaylakeError(f"{file} and {others[0]} both define the macro {name}")
        self._used.append(file)
        # A new module each time, so that no call leaves anything behind for the next model.
        return getattr(self.get_template(file).make_module(), name)(*args, **kwargs)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call for Jinja, within the limits on depth and work."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise DaylakeError(f"macros call each other more than {MAX_DEPTH} deep")
        result = super().call(context, function, *args, **kwargs)
        self._depth -= 1
        self._steps += 1 + (len(result) if isinstance(result, range) else 0)
        if self._steps > MAX_STEPS:
            raise DaylakeError(f"the macro takes more than {MAX_STEPS:,} calls and turns of loops")
        return result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Multiply for Jinja, unless that would repeat text or a list beyond the limit."""
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                _check_size(len(repeated) * times)
        return left * right

    def concat(self, parts: Iterable[str]) -> str:
        """Join a macro's output for Jinja, unless it is beyond the limit."""
        parts = list(parts)
        _check_size(sum(map(len, parts)))
        return "".join(parts)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise DaylakeError(f"the macro's output is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
