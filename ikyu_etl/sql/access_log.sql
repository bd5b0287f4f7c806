select
    day, time, visitor_key, user_key, address_key, page, query, referrer_host, user_agent, status,
    log, line, tiebreak, method, host, kind, is_bot, device
from ikyu.landed_events
