select greatest(day, $first_day) as day, hotel_id, name, area, created_at, updated_at
from ikyu.landed_hotels
