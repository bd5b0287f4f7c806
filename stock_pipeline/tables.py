"""The stock tables.

No build checks their windows, which would cost a full rebuild. The test suite runs that check instead.
"""

from pathlib import Path

from daylake import Audit, Column, Input, Table
from daylake.tables import declare_rejected


def read_sql(name: str) -> str:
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

BRONZE = Table(
    "stocks.bronze",
    "Each ticker's daily prices as loaded from the source, with the file and line of each row.",
    PRICE_COLUMNS,
    day="date",
    key=("ticker", "date"),
    files_by="month",
    sql=read_sql("bronze"),
    views=("ticker", "bronze_{}_data"),
    inputs=(Input(LANDED.name, checked=False),),
    audits=(
        Audit(
            "open_within_range",
            "The open lies between the day's low and high. Rows that fail are kept.",
            "select date from staged where open < low or open > high",
            blocking=False,
        ),
    ),
)

SILVER = Table(
    "stocks.silver",
    "The clean daily prices and volume of each ticker.",
    BRONZE.pick("ticker", "date", "open", "volume", "high", "low", "close", "adjusted_close"),
    day="date",
    key=("ticker", "date"),
    files_by="month",
    sql=read_sql("silver"),
    views=("ticker", "silver_{}_data"),
    inputs=(Input(BRONZE.name, checked=False),),
)

GOLD = Table(
    "stocks.gold",
    "The day of each ticker's highest open in each calendar month. Ties are all kept. "
    "Building any day builds its whole month.",
    SILVER.pick("ticker", "date", "open", "volume"),
    day="date",
    key=("ticker", "date"),
    files_by="month",
    sql=read_sql("gold"),
    views=("ticker", "gold_{}_data"),
    inputs=(Input(SILVER.name, month=True, checked=False),),
    builds_months=True,
)

REJECTED = declare_rejected("stocks")
