-- What each day's trades cost at the close.
-- key: day
select trades.traded_on as day, sum(trades.shares * prices.close) as amount
from mine.trades
join stocks.silver as prices on prices.ticker = trades.ticker and prices.date = trades.traded_on
group by 1
