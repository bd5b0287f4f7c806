-- A row for each day of the recent weeks and each hotel that was viewed or booked on the day reported.
-- A figure is zero only if its source covers the day. Otherwise it is unknown, and so null.
select
    today.hotel_id as id,
    today.hotel_name as name,
    days.day,
    today.sessions,
    if(days.has_log, coalesce(recent.page_views, 0), null)::bigint as page_views,
    if(days.has_bookings, coalesce(recent.bookings, 0), null)::bigint as bookings,
    if(days.has_bookings, coalesce(recent.revenue, 0), null)::decimal(18, 4) as revenue
from figures as today
cross join days
left join figures as recent on recent.hotel_id = today.hotel_id and recent.day = days.day
left join ikyu.hotels as hotels on hotels.hotel_id = today.hotel_id
where today.day = $day
-- The weeks before a hotel existed are not quiet weeks.
qualify hotels.day is null or days.day >= least(hotels.day, min(recent.day) over (partition by today.hotel_id))
order by id, days.day
