-- Each ticker's daily prices as loaded from the source, with the file and line of each row.
-- key: ticker, date
-- not null: ticker, open, file, line
-- unity views: ticker bronze_{}_data
select ticker, date, open, high, low, close, adjusted_close, volume, file, line
from stocks.landed
where standing = 'kept'
