with priced as (
    select
        ticker,
        date,
        open,
        volume,
        max(open) over (partition by ticker, extract(year from date), extract(month from date)) as highest
    from stocks.silver
)

select ticker, date, open, volume
from priced
where open = highest
