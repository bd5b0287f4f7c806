-- The clean daily prices and volume of each ticker.
-- key: ticker, date
-- not null: ticker, open
-- unity views: ticker silver_{}_data
select ticker, date, open, volume, high, low, close, adjusted_close
from stocks.bronze
