-- Every trade has a close on its day.
-- severity: warn
select traded_on, ticker
from mine.trades
anti join stocks.silver as prices on prices.ticker = trades.ticker and prices.date = trades.traded_on
