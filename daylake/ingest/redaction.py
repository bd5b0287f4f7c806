"""Saying how a user's function failed, without the secrets that an exception's text may hold."""

import os
import re
import traceback
from collections.abc import Callable
from typing import Any

from daylake.errors import DaylakeError

_WORD = re.compile(r"[('\"]*([A-Z]?[a-z]{1,15}|[A-Z]{2,5}|\d{1,3})['\").,:;!?]*")
_HOST = re.compile(r"['\"(]*([a-z+]+://)(?:\S*@)?([\w.-]+(:\d+)?)([/?#]\S*|['\").,]*)")
_BEFORE_SECRET = re.compile(r"(?i)(key|token|secret|passw|pwd|bearer|basic|auth|credential)")
_NAMING = (AttributeError, ImportError, KeyError, NameError)
"""The text of these is a name in the code."""


def describe_failure(error: BaseException, function: Callable[..., Any], is_personal: bool) -> str:
    """Return the exception's kind, its line in the function's file, and the harmless words of its text."""
    # A library such as dlt wraps the exception that says what happened.
    while error.__cause__ and type(error).__module__.startswith("dlt."):
        error = error.__cause__
    code = getattr(function, "__code__", None)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if code and frame.filename == code.co_filename]
    start = type(error).__name__ + (f" on line {lines[-1]}" if lines else "")
    if is_personal:
        return f"{start}; its text may quote a personal value, and is left out"
    if isinstance(error, DaylakeError):
        return str(error)
    is_harmless = isinstance(error, _NAMING) and "://" not in str(error)
    return f"{start}: {error if is_harmless else redact(str(error))}".removesuffix(": ")


def redact(text: str) -> str:
    """Keep plain words, small numbers and the hosts of URLs. Anything else might be a secret."""
    for value in os.environ.values():
        text = text.replace(value, "…") if len(value) > 5 else text
    words, kept = text.split()[:60], list[str]()
    for at, word in enumerate(words):
        is_announced = any(_BEFORE_SECRET.search(one) for one in words[max(0, at - 2) : at] if "/" not in one)
        if url := _HOST.fullmatch(word):
            kept.append(f"{url[1]}{url[2]}")
        elif _WORD.fullmatch(word) and not is_announced:
            kept.append(word)
        elif kept[-1:] != ["…"]:
            kept.append("…")
    return " ".join(kept)
