"""A daily report for each hotel that was viewed or booked: the fan-out in real use."""
