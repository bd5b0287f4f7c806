with disputed_days as (
    select ticker, date, list(distinct file order by file) as files
    from staged
    where standing = 'disputed'
    group by ticker, date
)

select files, arg_min(ticker, (date, ticker)), min(date), count(*)
from disputed_days
group by files
order by files
limit 20
