select user_id, birth_date, gender, prefecture, created_at, updated_at
from users
where :everything = 1 or created_at is null or (created_at >= :start and created_at < :end)
