-- A row for each day of the recent weeks and each hotel that was viewed or booked on the day reported.
select
    today.hotel_id as id,
    today.hotel_name as name,
    days.day,
    today.sessions,
    coalesce(recent.page_views, 0)::bigint as page_views,
    coalesce(recent.bookings, 0)::bigint as bookings,
    coalesce(recent.revenue, 0)::decimal(18, 4) as revenue
from figures as today
cross join days
left join figures as recent on recent.hotel_id = today.hotel_id and recent.day = days.day
where today.day = $day
order by id, days.day
