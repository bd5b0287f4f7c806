-- Each day's traffic and sales by channel, without robots.
-- reads: ikyu.dwh unchecked
-- reads: ikyu.session_users before=2 after=2 unchecked
-- reads: ikyu.hotel_bookings before=2 after=2 unchecked
-- not null: sessions, visitors, page_views, bookings, cancellations, revenue
-- daily chart: sessions by channel
-- daily chart: revenue by channel
with cancelled as (
    -- A cancelled booking belongs to the session that it would have had if it were confirmed.
    select coalesce(session_day, day) as day, channel
    from ({{ attributed() }}) as every_booking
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
    day,  -- The day the sessions start, or the day booked if there is none.
    channel,  -- As in the sessions. Null for bookings with no session.
    count(converted) as sessions,  -- Sessions.
    count(distinct visitor) as visitors,  -- Different visitors. One may count in several channels.
    sum(page_views) as page_views,  -- Page views.
    cast(sum(cast(converted as integer)) as double) / nullif(count(converted), 0)
        as conversion_rate,  -- The share of the sessions that have a confirmed booking.
    sum(bookings) as bookings,  -- Confirmed bookings.
    sum(lost) as cancellations,  -- Bookings that were made then, and are cancelled now.
    cast(sum(revenue) as decimal(18, 4)) as revenue  -- The price of the confirmed bookings.
from entries
group by day, channel
