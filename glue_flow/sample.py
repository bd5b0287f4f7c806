"""The sample: the article's 19 rows."""

from pathlib import Path

INPUT = str(Path(__file__).with_name("csvlog.csv"))
