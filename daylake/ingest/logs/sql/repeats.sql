-- The fresh lines that another log has given. Two servers can log the same request now and then, so two logs
-- count as copies only where most of their lines in the time that they share are the same.
with events as materialized (
    select
        log, line, day, time, is_fresh, {{ event_id }} as event_id,
        hash(time, {{ request }}) as request
    from ({{ overlapping }}) as overlapping
),

shared as (
    select *, row_number() over (partition by log, request order by is_fresh, line) as occurrence
    from events
    where request in (select request from events group by request having min(hash(log)) <> max(hash(log)))
),

pairs as materialized (
    select later.log, later.line, later.day, earlier.log as original
    from shared as later
    join shared as earlier using (request, occurrence)
    where later.is_fresh and (not earlier.is_fresh or earlier.log < later.log) and earlier.log <> later.log
        and coalesce(later.event_id = earlier.event_id, true)
),

spreads as (
    select log, min(time) as since, max(time) as until from events group by log
),

matches as (
    select matched.*, greatest(ours.since, theirs.since) as since, least(ours.until, theirs.until) as until
    from (select log, original, count(*) as repeated from pairs group by log, original) as matched
    join spreads as ours on ours.log = matched.log
    join spreads as theirs on theirs.log = matched.original
),

copies as (
    select sides.log, original
    from (select *, log as side from matches union all select *, original from matches) as sides
    join events on events.log = side
    where time between since and until
    group by sides.log, original, side, repeated
    having 2 * repeated >= count(*)
)

select log, line, day, min(original) as original
from pairs
semi join copies using (log, original)
group by log, line, day
