-- Each booking as it is now, filed under the day it was booked.
-- key: booking_id
-- not null: booking_id, booked_at, total_price, status
select * from ikyu.landed_bookings
