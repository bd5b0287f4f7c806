-- The events whose id another one has too. The earliest of them has the first place, whichever was read first.
with sent as (
    select log, line, day, time, event_key from fresh where event_key is not null
    union all
    select log, line, day, time, event_key from known where event_key in (select event_key from fresh)
)

select
    log, line, day,
    first_value(log) over (partition by event_key order by time, log, line) as original,
    row_number() over (partition by event_key order by time, log, line) as place
from sent
where event_key in (select event_key from sent group by event_key having count(*) > 1)
