-- Each day's revenue, bookings and page views equal those of the input rows attributed to it.
-- table: ikyu.session_facts
-- scope: batch
with due as (
    -- A later start is never an earlier day, so a booking's day is the latest day of the sessions around it.
    select coalesce(max(sessions.day), bookings.day) as day, bookings.total_price
    from ikyu.hotel_bookings as bookings
    left join ikyu.session_users as sessions
        on sessions.user_key = bookings.user_key
        and epoch_us(bookings.booked_at)
        between epoch_us(sessions.started_at) and epoch_us(sessions.ended_at) + $gap_micros
    where bookings.status = 'confirmed'
    group by bookings.booking_id, bookings.day, bookings.total_price
),

entries as (
    select day, case when is_bot then 0 else page_views end as page_views, bookings, revenue from ikyu.session_facts
    union all
    select day, -page_views, 0, 0 from ikyu.session_users where not is_bot
    union all
    select day, 0, -1, -total_price from due
)

select day from entries group by day having sum(page_views) <> 0 or sum(bookings) <> 0 or sum(revenue) <> 0
