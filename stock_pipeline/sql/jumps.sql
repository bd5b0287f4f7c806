-- Opens that are far from the one before, among the rows of the files just read.
with kept as not materialized (
    select ticker, date, open from staged where standing = 'kept'
),

-- Sorting is slow, so only the tickers whose opens lie far apart in two adjacent stretches of days are sorted.
stretches as (
    select ticker, min(date) as first, min(open) as low, max(open) as high
    from kept
    group by ticker, (date - date '1900-01-01') // 32
),

restless as (
    select ticker
    from stretches
    window earlier as (partition by ticker order by first)
    qualify greatest(high, lag(high) over earlier) > 1.79 * least(low, lag(low) over earlier)
),

pairs as (
    select ticker, date, open / lag(open) over (partition by ticker order by date) as factor
    from kept
    where ticker in (select distinct ticker from offered semi join restless using (ticker))
)

select ticker, date, factor, count(*) over ()
from pairs
where factor not between 1 / 1.8 and 1.8
order by date desc, ticker
limit 3
