-- Each hotel as it is now, filed under the day it was created.
-- key: hotel_id
-- not null: hotel_id
-- reads: ikyu.landed_hotels backlog unchecked
select
    greatest(day, $first_day) as day,  -- The day it was created; the first day for older ones.
    hotel_id, name, area, created_at, updated_at
from ikyu.landed_hotels
