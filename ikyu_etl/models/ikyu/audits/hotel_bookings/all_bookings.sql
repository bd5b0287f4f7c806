-- Each day has its bookings and their prices.
-- table: ikyu.hotel_bookings
-- scope: batch
with entries as (
    select day, 1 as bookings, total_price from ikyu.hotel_bookings
    union all
    select day, -1, -total_price from ikyu.bookings
)

select day from entries group by day having sum(bookings) <> 0 or sum(total_price) <> 0
