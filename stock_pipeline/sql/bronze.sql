select ticker, date, open, high, low, close, adjusted_close, volume, file, line
from stocks.landed
where standing = 'kept'
