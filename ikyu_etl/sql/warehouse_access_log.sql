select
    day,
    time,
    visitor_key,
    user_key,
    regexp_extract(path, '^([^?]*)', 1) as page,
    nullif(regexp_extract(path, $hotel_pattern, 1), '') as hotel_id,
    nullif(regexp_extract(path, '[?&]utm_source=([^&]*)', 1), '') as campaign_source,
    referrer_host,
    user_agent,
    status
from ikyu.access_log
