-- A repeated line has its original's time and telling column, so where none coincide, nothing else need be read.
select min(day) as day
from ({{ overlapping }}) as overlapping
group by hash(time, {{ telling }})
having min(hash(log)) <> max(hash(log))
