-- The fresh and the known lines of the times that several logs have.
select offered.*
from (select *, true as is_fresh from fresh union all select *, false from known) as offered
join hours on epoch_us(time) // 3600000000 = hours.hour
where epoch_us(time) between hours.since and hours.until
