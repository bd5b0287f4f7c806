-- A row for each confirmed booking, and for each person's session that has none. A session's page views
-- stand on its first booking's row.
-- reads: ikyu.session_users before=2 after=2 unchecked
-- reads: ikyu.hotel_bookings before=2 after=2 unchecked
-- not null: page_views, bookings, revenue
-- files by: day
with attributed as (
    select * from ({{ attributed() }}) as every_booking where status = 'confirmed'
),

placed as (
    select *, row_number() over (partition by session_id order by booked_at, booking_id) as place
    from attributed
    where session_id is not null
)

-- What is counted for a session stands on its first row alone, so that plain sums and averages are right.
select
    sessions.day,  -- The day the session starts, or the day booked if there is none.
    sessions.session_id,  -- Null for a booking with no session.
    sessions.user_key,
    case when place > 1 then 0 else sessions.page_views end as page_views,  -- The session's successful requests for pages.
    case when place is null then 0 else 1 end as bookings,  -- 1 on a booking's row, else 0.
    cast(coalesce(booked.total_price, 0) as decimal(18, 4)) as revenue,  -- The booking's price, or 0 on a row with no booking.
    case when place is null then false when place = 1 then true end
        as converted,  -- Whether the session has a booking. Null on all but its first row.
    booked.booking_id,  -- The confirmed booking.
    booked.hotel_id,  -- That booking's hotel.
    booked.hotel_name,
    booked.hotel_area,
    sessions.age_band,
    sessions.gender,
    sessions.prefecture,
    sessions.started_at,
    sessions.ended_at,
    case when coalesce(place, 1) = 1 then sessions.duration_seconds end
        as duration_seconds,  -- From the first page view to the last.
    sessions.landing_page,
    sessions.exit_page,
    sessions.referrer_source,
    sessions.referrer_host,
    sessions.device,
    sessions.is_bot,
    case when coalesce(place, 1) = 1 then sessions.hotels_viewed end
        as hotels_viewed,  -- How many different hotels' pages were viewed.
    sessions.channel,
    sessions.utm_source,
    sessions.utm_medium,
    sessions.utm_campaign
from ikyu.session_users as sessions
left join placed as booked on booked.session_id = sessions.session_id
where not sessions.is_bot or place is not null

union all

select
    day, null, user_key, 0, 1, total_price, null, booking_id, hotel_id, hotel_name, hotel_area,
    null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null, null
from attributed
where session_id is null
