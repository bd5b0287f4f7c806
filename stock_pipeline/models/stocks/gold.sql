-- The day of each ticker's highest open in each calendar month. Ties are all kept.
-- Building any day builds its whole month.
-- key: ticker, date
-- not null: ticker, open
-- daily chart: Monthly highs = open by ticker
-- unity views: ticker gold_{}_data
select ticker, date, open, volume
from stocks.silver
qualify open = max(open) over (partition by ticker, extract(year from date), extract(month from date))
