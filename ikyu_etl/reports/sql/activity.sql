-- A row for each day of the recent weeks and each hotel that was viewed or booked on the day reported.
with pages as (
    select day, page, count(*) as page_views
    from ikyu.warehouse_access_log
    where kind = 'page' and not is_bot
    group by day, page
),

entries as (
    select nullif(regexp_extract(page, $hotel_pattern, 1), '') as id, day, page_views, 0 as bookings, 0 as revenue
    from pages
    union all
    select coalesce(hotel_id, '(none)'), day, 0, 1, total_price
    from ikyu.hotel_bookings
    where status = 'confirmed'
),

visits as (
    select regexp_extract(page, $hotel_pattern, 1) as id, count(distinct session_id) as sessions
    from ikyu.warehouse_access_log as events
    inner join ikyu.sessions as sessions
        on sessions.visitor_key = events.visitor_key
        and events.time between sessions.started_at and sessions.ended_at
    where events.day = $day and events.kind = 'page' and not events.is_bot
    group by id
)

select
    id,
    hotels.name,
    days.day,
    coalesce(sum(entries.page_views), 0)::bigint as page_views,
    case when days.day = $day then coalesce(any_value(visits.sessions), 0) else 0 end as sessions,
    coalesce(sum(entries.bookings), 0)::bigint as bookings,
    coalesce(sum(entries.revenue), 0)::decimal(18, 4) as revenue
from (
    -- A page such as /hotels/search is no hotel's. With no hotels table, every id is taken on trust.
    select distinct id
    from entries
    where day = $day
        and id is not null
        and (bookings > 0 or id in (select hotel_id from ikyu.hotels) or not exists (from ikyu.hotels))
)
cross join days
left join entries using (id, day)
left join visits using (id)
left join ikyu.hotels as hotels on hotels.hotel_id = id
group by id, hotels.name, days.day
order by id, days.day
