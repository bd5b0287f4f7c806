select ticker, date, open, volume
from stocks.bronze
