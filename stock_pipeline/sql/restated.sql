-- The files that restate a ticker's stored days by one steady factor, but leave its older days as they were.
with kept as (
    select ticker, date, open from earlier
    where standing = 'kept' and ticker in (select distinct ticker from offered)
),

overlap as (
    select offered.file, ticker, date, offered.open / kept.open as factor
    from offered
    join kept using (ticker, date)
),

steady as (
    select
        file,
        ticker,
        min(date) as first,
        median(factor) filter (abs(factor - 1) > 0.001) as restated_by,
        list(factor) filter (abs(factor - 1) > 0.001) as factors
    from overlap
    group by file, ticker
    having abs(arg_min(factor, date) - 1) > 0.001
)

select file, ticker, first, restated_by
from steady
where len(factors) > 1
    and len(list_filter(factors, lambda one: abs(one / restated_by - 1) < 0.02)) >= 0.8 * len(factors)
    and exists (
        from kept anti join offered using (ticker, date) where kept.ticker = steady.ticker and kept.date < first
    )
order by file, ticker
