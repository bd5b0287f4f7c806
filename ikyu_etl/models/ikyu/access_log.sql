-- One row for each request, with ids and addresses hashed and its text masked.
-- not null: time, log, line, kind, is_bot
-- daily count: requests = true
-- daily count: page views = kind = 'page' and not is_bot
-- daily count: files = kind = 'file' and not is_bot
-- daily count: errors = kind = 'error' and not is_bot
-- daily count: by robots = is_bot
select
    day, time, visitor_key, user_key, address_key, page, query, referrer_host, user_agent, status,
    log, line, tiebreak, method, host, kind, is_bot, device
from ikyu.landed_events
