with candidates as (
    select
        bookings.*,
        sessions.session_id,
        row_number() over (
            partition by bookings.booking_id order by sessions.started_at desc, sessions.session_id
        ) as preference
    from ikyu.hotel_bookings as bookings
    left join ikyu.session_users as sessions
        on sessions.user_key = bookings.user_key
        and sessions.started_at <= bookings.booked_at
        and epoch_us(bookings.booked_at) <= epoch_us(sessions.ended_at) + $gap_micros
    where bookings.status = 'confirmed'
),

attributed as (
    select * from candidates where preference = 1
),

earned as (
    select
        *,
        count(*) over (partition by session_id) as bookings,
        sum(total_price) over (partition by session_id) as revenue,
        row_number() over (partition by session_id order by booked_at, booking_id) as place
    from attributed
    where session_id is not null
),

first_bookings as (
    select * from earned where place = 1
)

select
    sessions.day,
    sessions.session_id,
    sessions.user_key,
    sessions.page_views,
    coalesce(booked.bookings, 0) as bookings,
    coalesce(booked.revenue, 0) as revenue,
    booked.session_id is not null as converted,
    booked.booking_id,
    booked.hotel_id,
    booked.hotel_name,
    booked.hotel_area,
    sessions.age_band,
    sessions.gender,
    sessions.prefecture,
    sessions.started_at,
    sessions.ended_at,
    sessions.duration_seconds,
    sessions.landing_page,
    sessions.exit_page,
    sessions.referrer_source,
    sessions.referrer_host,
    sessions.device,
    sessions.is_bot,
    sessions.hotels_viewed
from ikyu.session_users as sessions
left join first_bookings as booked on booked.session_id = sessions.session_id

union all

select
    day, null, user_key, 0, 1, total_price, true, booking_id, hotel_id, hotel_name, hotel_area,
    null, null, null, null, null, null, null, null, null, null, null, null, null
from attributed
where session_id is null
