select
    booking_id, hotel_id, user_id, booked_at, checkin_date, checkout_date, guests, total_price, status, updated_at
from bookings
