select * from ikyu.landed_bookings
