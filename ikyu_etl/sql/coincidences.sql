-- A repeated line has its original's time and visitor, so where none coincide, nothing else need be read.
select min(day) as day
from ({{ overlapping }}) as overlapping
group by hash(time, visitor_key)
having min(hash(log)) <> max(hash(log))
