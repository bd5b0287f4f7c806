select ticker, date, open, volume, high, low, close, adjusted_close
from stocks.bronze
