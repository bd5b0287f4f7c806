-- The sessions hold each day's page views.
-- table: ikyu.sessions
-- scope: batch
with entries as (
    -- A day's page views are in its own sessions or in those of the day before. Where that day is not
    -- staged too, events may be left to it only if its activity runs up to this day's.
    select day, count(*) as views, 0 as earlier from ikyu.warehouse_access_log where kind = 'page' group by day
    union all
    select day, -sum(page_views - next_day_page_views), 0 from ikyu.sessions group by day
    union all
    select cast(day + interval 1 day as date), -sum(next_day_page_views), 1 from ikyu.sessions group by day
),

balances as (
    select day, sum(views) as unplaced, max(earlier) = 1 as earlier_is_staged from entries group by day
),

ends as (
    select day, epoch_us(min(time)) as first_micros, epoch_us(max(time)) as last_micros
    from ikyu.warehouse_access_log
    where kind = 'page'
    group by day
),

carried as (
    select today.day
    from ends as today
    inner join ends as yesterday on date_diff('day', yesterday.day, today.day) = 1
    where today.first_micros - yesterday.last_micros <= $gap_micros
)

select day
from balances
where unplaced < 0 or (unplaced > 0 and (earlier_is_staged or day not in (select day from carried)))
