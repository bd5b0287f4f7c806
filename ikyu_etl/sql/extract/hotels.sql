select hotel_id, name, area, created_at, updated_at
from hotels
where :everything = 1 or created_at is null or (created_at >= :start and created_at < :end)
