-- Opens that are far from the one before, among the rows of the files just read.
select ticker, date, open / before, count(*) over ()
from (
    select ticker, date, open, file, lag(open) over (partition by ticker order by date) as before
    from staged
    where standing = 'kept' and ticker in (select distinct ticker from offered)
)
where open / before not between 1 / 1.8 and 1.8
order by date desc, ticker
limit 3
