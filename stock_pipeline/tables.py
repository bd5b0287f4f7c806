"""The tables that the price reader writes. Bronze, silver and gold are in `models/`."""

from pathlib import Path

from daylake import Column, Table


def read_sql(name: str) -> str:
    """Return the text of a query in the folder `sql`."""
    return Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text("utf-8")


PRICE_COLUMNS = (
    Column("ticker", "string", "The stock's symbol.", required=True),
    Column("date", "date", "The trading day, as the exchange dates it.", required=True),
    Column("open", "double", "The day's first price.", required=True),
    Column("high", "double", "The day's highest price."),
    Column("low", "double", "The day's lowest price."),
    Column("close", "double", "The day's last price."),
    Column("adjusted_close", "double", "The close, adjusted by the vendor for splits and dividends."),
    Column("volume", "long", "Shares traded."),
    Column("file", "string", "The source file.", required=True),
    Column("line", "long", "The line in that file, counted from 1.", required=True),
)

LANDED = Table(
    "stocks.landed",
    "Every accepted row of every file, whatever its day.",
    (
        *PRICE_COLUMNS,
        Column("standing", "string", "`kept`, `duplicate`, or `disputed` while files disagree."),
        Column("in_source", "boolean", "False once its file has gone or no longer has the row."),
    ),
    day="date",
    files_by="month",
)

REJECTED = Table.of_rejects("stocks")
