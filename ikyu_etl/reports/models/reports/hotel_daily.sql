-- Each hotel's day: views by the event's day, confirmed bookings by the day booked.
-- key: day, hotel_id
-- not null: hotel_id, bookings, revenue
-- not personal: hotel_id
-- reads: ikyu.warehouse_access_log unchecked
-- reads: ikyu.hotel_bookings unchecked
-- reads: ikyu.sessions before=1 unchecked
-- reads: ikyu.hotels before=all unchecked
with views as not materialized (
    select day, time, visitor_key, page
    from ikyu.warehouse_access_log
    where kind = 'page' and not is_bot
),

logged as (
    select distinct day from ikyu.warehouse_access_log
),

visits as (
    select views.day, regexp_extract(page, $hotel_pattern, 1) as id, count(distinct session_id) as sessions
    from views
    inner join ikyu.sessions as sessions
        on sessions.visitor_key = views.visitor_key
        and views.time between sessions.started_at and sessions.ended_at
    group by views.day, id
),

entries as (
    select day, regexp_extract(page, $hotel_pattern, 1) as id, page_views, 0 as bookings, 0 as revenue
    from (select day, page, count(*) as page_views from views group by day, page) as pages
    union all
    select day, coalesce(hotel_id, '(none)'), 0, 1, total_price
    from ikyu.hotel_bookings
    where status = 'confirmed'
),

totals as (
    select day, id, sum(page_views) as page_views, sum(bookings) as bookings, sum(revenue) as revenue
    from entries
    where id <> ''
    group by day, id
)

select
    totals.day,  -- The day reported.
    totals.id as hotel_id,  -- The hotel; `(none)` for bookings that name none.
    case when logged.day is not null then page_views end
        as page_views,  -- Views of the hotel's pages. Null on a day with no log.
    case when logged.day is not null then coalesce(visits.sessions, 0) end
        as sessions,  -- The sessions that those views belong to. Null on a day with no log.
    bookings,  -- Confirmed bookings.
    cast(revenue as decimal(18, 4)) as revenue,  -- Their total price.
    hotels.name as hotel_name  -- Null for a hotel that is not in the database.
from totals
left join logged on logged.day = totals.day
left join visits on visits.day = totals.day and visits.id = totals.id
left join ikyu.hotels as hotels on hotels.hotel_id = totals.id and hotels.day <= totals.day
-- A page such as /hotels/search is no hotel's. With no hotels table, every id is taken on trust.
where bookings > 0
    or hotels.hotel_id is not null
    or not exists (select 1 from ikyu.hotels as known where known.day <= totals.day)
