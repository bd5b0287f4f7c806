-- Every booking's hotel is in the hotels table. Bookings that fail keep their revenue.
-- severity: warn
-- scope: batch
select day from ikyu.hotel_bookings where not hotel_is_known
