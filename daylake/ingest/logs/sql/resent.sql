-- The events whose id another one has too. The earliest of them has the first place, whichever was read first.
with sent as (
    select log, line, day, time, {{ event_id }} as event_id from fresh where {{ event_id }} is not null
    union all
    select log, line, day, time, {{ event_id }} as event_id from known
    where {{ event_id }} in (select {{ event_id }} from fresh)
)

select
    log, line, day,
    first_value(log) over (partition by event_id order by time, log, line) as original,
    row_number() over (partition by event_id order by time, log, line) as place
from sent
where event_id in (select event_id from sent group by event_id having count(*) > 1)
