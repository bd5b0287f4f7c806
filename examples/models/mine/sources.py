import daylake

trades = daylake.file_source(
    "trades/*.csv",
    day="traded_on",
    types={"traded_on": "date", "shares": "bigint"},
    description="Shares bought and sold, as a broker exports them.",
)
