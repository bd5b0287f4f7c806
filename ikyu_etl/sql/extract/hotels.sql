select hotel_id, name, area, created_at, updated_at
from hotels
