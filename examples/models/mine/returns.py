import pandas as pd

import daylake


@daylake.table(key=["ticker", "month"], day="month", inputs={"prices": "stocks.silver"})
def monthly_returns(prices: pd.DataFrame) -> pd.DataFrame:
    """Each ticker's last close of a month, and its change since the month before."""
    month = pd.to_datetime(prices["date"]).dt.to_period("M").dt.start_time.dt.date
    closes = prices.assign(month=month).groupby(["ticker", "month"], as_index=False)["close"].last()
    return closes.assign(change=closes.groupby("ticker")["close"].pct_change())
