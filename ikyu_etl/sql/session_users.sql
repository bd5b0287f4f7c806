select sessions.*, users.age_band, users.gender, users.prefecture
from ikyu.sessions as sessions
left join ikyu.masked_users as users
    on users.user_key = sessions.user_key and date_diff('day', sessions.day, users.day) <= 1
