with attributed as (
    select * from ({{ attributed }}) as every_booking where status = 'confirmed'
),

placed as (
    select *, row_number() over (partition by session_id order by booked_at, booking_id) as place
    from attributed
    where session_id is not null
)

-- What is counted for a session stands on its first row alone, so that plain sums and averages are right.
select
    sessions.day,
    sessions.session_id,
    sessions.user_key,
    case when place > 1 then 0 else sessions.page_views end as page_views,
    case when place is null then 0 else 1 end as bookings,
    coalesce(booked.total_price, 0) as revenue,
    case when place is null then false when place = 1 then true end as converted,
    booked.booking_id,
    booked.hotel_id,
    booked.hotel_name,
    booked.hotel_area,
    sessions.age_band,
    sessions.gender,
    sessions.prefecture,
    sessions.started_at,
    sessions.ended_at,
    case when coalesce(place, 1) = 1 then sessions.duration_seconds end as duration_seconds,
    sessions.landing_page,
    sessions.exit_page,
    sessions.referrer_source,
    sessions.referrer_host,
    sessions.device,
    sessions.is_bot,
    case when coalesce(place, 1) = 1 then sessions.hotels_viewed end as hotels_viewed,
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
