"""The limit on formats that store a repeated text once, and so can be far larger than their file."""

from daylake.errors import BadFileError

MAX_TEXT_BYTES = 400_000_000
"""The most text that a workbook, or one batch of a Parquet file, may expand to."""


def require_little_text(size: int) -> None:
    """Refuse a workbook or a Parquet file that would expand to this many bytes at once."""
    if size > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES // 10**6} MB"
        raise BadFileError(f"it expands to more than the limit of {limit}; save it as CSV")
