-- Decides which row stands for each ticker and day. `offered` holds the rows of the files just read,
-- and `unchanged` names the files that are still in the source as they were.
-- Reading the rows twice costs less than holding them, so the large steps are not materialized.
with claims as not materialized (
    select * from offered
    union all by name
    select * exclude (standing, in_source) from earlier semi join unchanged using (file) where in_source
),

repeated as (
    select ticker, date from claims group by ticker, date having count(*) > 1
),

shared_days as (
    select
        ticker,
        date,
        -- A column that one file lacks is no disagreement. Vendors restate the adjusted close all the time.
        coalesce(
            min(open) <> max(open) or min(high) <> max(high) or min(low) <> max(low)
            or min(close) <> max(close) or min(volume) <> max(volume),
            false
        ) as disputed,
        min(struct_pack(
            gaps := (volume is null)::int + (high is null)::int + (low is null)::int + (close is null)::int,
            file,
            line
        )) as fullest
    from claims
    semi join repeated using (ticker, date)
    group by ticker, date
),

judged as not materialized (
    select
        claims.*,
        case
            when disputed then 'disputed'
            when fullest.file <> claims.file or fullest.line <> claims.line then 'duplicate'
            else 'kept'
        end as standing,
        true as in_source
    from claims
    left join shared_days using (ticker, date)
),

history as (
    select earlier.* replace (false as in_source)
    from earlier
    anti join (from judged where standing = 'kept') as settled using (ticker, date)
    where standing = 'kept'
)

select * from judged
union all by name
select * from history
