"""The SQL that the readers run."""

import re
from pathlib import Path


def read_sql(name: str) -> str:
    """Return the text of a file in the folder `sql`, in which `{{ other }}` stands for another."""
    sql = Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text("utf-8")
    return re.sub(r"\{\{ (\w+) \}\}", lambda found: f"\n{read_sql(found[1])}", sql)
