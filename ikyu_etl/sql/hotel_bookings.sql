select
    bookings.day, booking_id, bookings.hotel_id, user_key, booked_at, checkin_date, checkout_date, guests,
    total_price, status, source_status,
    hotels.name as hotel_name,
    hotels.area as hotel_area,
    hotels.hotel_id is not null as hotel_is_known
from ikyu.bookings as bookings
left join ikyu.hotels as hotels
    on hotels.hotel_id = bookings.hotel_id and hotels.day <= bookings.day
