select greatest(day, $first_day) as day, user_key, birth_date, gender, prefecture, created_at, updated_at
from ikyu.landed_users
