-- The open lies between the day's low and high. Rows that fail are kept.
-- severity: warn
-- scope: batch
select date from stocks.bronze where open < low or open > high
