-- A cancelled booking belongs to the session that it would have had if it were confirmed.
with cancelled as (
    select coalesce(session_day, day) as day, channel
    from ({{ attributed }}) as every_booking
    where status = 'cancelled'
),

entries as (
    -- A session's id starts with its visitor's key.
    select day, channel, substring(session_id, 1, 32) as visitor, converted, page_views, bookings, revenue, 0 as lost
    from ikyu.dwh
    union all
    select day, channel, null, null, 0, 0, 0, 1 from cancelled
)

select
    day,
    channel,
    count(converted) as sessions,
    count(distinct visitor) as visitors,
    sum(page_views) as page_views,
    cast(sum(cast(converted as integer)) as double) / nullif(count(converted), 0) as conversion_rate,
    sum(bookings) as bookings,
    sum(lost) as cancellations,
    sum(revenue) as revenue
from entries
group by day, channel
