-- Each booking with its hotel.
-- key: booking_id
-- not null: booking_id, booked_at, total_price, status, hotel_is_known
-- reads: ikyu.bookings unchecked
-- reads: ikyu.hotels before=all unchecked
select
    bookings.day, booking_id, bookings.hotel_id, user_key, booked_at, checkin_date, checkout_date, guests,
    total_price, status,
    hotels.name as hotel_name,
    hotels.area as hotel_area,  -- Where the hotel is.
    hotels.hotel_id is not null as hotel_is_known,  -- Whether the hotel existed on the day booked.
    source_status
from ikyu.bookings as bookings
left join ikyu.hotels as hotels
    on hotels.hotel_id = bookings.hotel_id and hotels.day <= bookings.day
