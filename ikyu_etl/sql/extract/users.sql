select user_id, birth_date, gender, prefecture, created_at, updated_at
from users
