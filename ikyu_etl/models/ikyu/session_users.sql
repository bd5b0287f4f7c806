-- Each session with its user's masked attributes.
-- key: session_id, day
-- reads: ikyu.sessions unchecked
-- reads: ikyu.masked_users before=all after=1 unchecked
-- not null: session_id, page_views
select sessions.* exclude (next_day_page_views), users.age_band, users.gender, users.prefecture
from ikyu.sessions as sessions
-- A visitor can sign up after midnight, in a session of the day before.
left join ikyu.masked_users as users
    on users.user_key = sessions.user_key and date_diff('day', sessions.day, users.day) <= 1
