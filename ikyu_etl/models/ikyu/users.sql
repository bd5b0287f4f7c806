-- Each user as a hashed key, filed under the day of sign-up. Name, e-mail and phone are never read.
-- key: user_key
-- not null: user_key
-- reads: ikyu.landed_users backlog unchecked
select
    greatest(day, $first_day) as day,  -- The day it was created; the first day for older ones.
    user_key, birth_date, gender, prefecture, created_at, updated_at
from ikyu.landed_users
