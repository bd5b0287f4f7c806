-- Each ticker's mean close over its last 20 trading days.
-- key: ticker, date
-- reads: stocks.silver before=45
select
    ticker,
    date,
    avg(close) over (partition by ticker order by date rows 19 preceding) as mean_close
from stocks.silver
