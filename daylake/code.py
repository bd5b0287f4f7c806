"""The fingerprint of Python code: that of its file, and of all that the file imports from the project."""

import ast
import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any


def fingerprint_files(files: Iterable[Path], roots: Sequence[Path]) -> str:
    """Return text that changes with the code, but not with its comments or layout.

    Relative imports are followed, and so are the others that name a module under one of `roots`.
    """
    trees: dict[Path, str] = {}
    due = list(files)
    while due:
        if (file := due.pop()) not in trees and file.is_file():
            try:
                tree = ast.parse(file.read_bytes())
            except (SyntaxError, ValueError):
                # Importing it fails too, and that error says more.
                tree = ast.Module([], [])
            trees[file] = ast.dump(tree)
            due += _list_imported(tree, file, roots)
    return hashlib.sha256(repr([trees[file] for file in sorted(trees)]).encode()).hexdigest()[:16]


def fingerprint_functions(functions: Iterable[Callable[..., Any]]) -> list[str]:
    """Return the fingerprint of each file that defines one of them. Its project is its package or folder."""
    found = {}
    for function in functions:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and (file := Path(code.co_filename)) not in found:
            top = file
            while (top.parent / "__init__.py").is_file():
                top = top.parent
            found[file] = fingerprint_files([file], [file.parent if top == file else top])
    return list(found.values())


def _list_imported(tree: ast.Module, file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield every file that an import may stand for. Most of them do not exist."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            parts = [*(module.split(".") if module else ()), *alias.name.split(".")]
            # A root that is a package is imported by its own name.
            named = [root.parent if root.name == parts[0] else root for root in roots]
            for folder in file.parents[level - 1 : level] if level else {*roots, *named}:
                for depth in range(1, len(parts) + 1):
                    yield folder.joinpath(*parts[: depth - 1], f"{parts[depth - 1]}.py")
                    yield folder.joinpath(*parts[:depth], "__init__.py")
