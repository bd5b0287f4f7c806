"""Reading the files of unit tests, which have the shape of dbt's `unit_tests`."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from daylake.errors import DaylakeError
from daylake.project.models.files import TESTS
from daylake.project.models.texts import list_visible, read_text

Row = dict[str, Any]


class Rows(BaseModel):
    """The rows of an input or of the result."""

    model_config = ConfigDict(extra="forbid")
    rows: list[Row] | str = []
    format: Literal["dict", "csv", "sql"] = "dict"

    def read(self) -> list[Row] | str:
        """Return the rows, or the query that gives them."""
        if isinstance(self.rows, str) == (self.format == "dict"):
            raise DaylakeError("its rows must be a list, or text with `format: csv` or `format: sql`")
        if self.format != "csv":
            return self.rows
        lines = csv.DictReader(io.StringIO(str(self.rows).strip()), skipinitialspace=True)
        return [{str(name): value or None for name, value in line.items()} for line in lines]


class Given(Rows):
    """The rows that one input has in a test."""

    input: str


class UnitTest(BaseModel):
    """One test of one model."""

    model_config = ConfigDict(extra="forbid")
    name: str
    model: str
    description: str = ""
    given: list[Given] = []
    expect: Rows


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")
    unit_tests: list[UnitTest]
    version: int = 2


def list_test_files(models: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file of tests in a models folder, with its schema."""
    for path in list_visible(models, f"*/**/{TESTS}/**/*.y*ml"):
        yield path.relative_to(models).parts[0].lower(), path


def read_tests(path: Path) -> list[UnitTest]:
    """Return the tests of one file."""
    try:
        return _File.model_validate(yaml.safe_load(read_text(path))).unit_tests
    except yaml.YAMLError as error:
        raise DaylakeError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise DaylakeError(f"{'.'.join(map(str, fault['loc'])) or 'unit_tests'}: {fault['msg']}") from None


def name_table(text: str, schema: str) -> str:
    """Return the table that `m.t`, `t`, `ref('t')` or `source('m', 't')` stands for in this schema."""
    parts = re.findall(r"\w+", re.sub(r"^\s*(ref|source)\s*\(", "", text).lower())
    return ".".join(parts if len(parts) > 1 else [schema, *parts])
