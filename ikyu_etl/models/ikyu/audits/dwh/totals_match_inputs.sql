-- Each day's revenue, bookings and page views equal those of the session facts.
-- table: ikyu.dwh
-- scope: batch
with entries as (
    select day, page_views, bookings, revenue from ikyu.dwh
    union all
    select day, -page_views, -bookings, -revenue from ikyu.session_facts
)

select day from entries group by day having sum(page_views) <> 0 or sum(bookings) <> 0 or sum(revenue) <> 0
