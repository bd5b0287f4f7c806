-- What the shop earned on each day.
-- key: day
-- check: revenue >= 0
select
    day,
    count(*) as orders,
    sum(amount) as revenue  -- The sum of the paid orders.
from shop.orders
where status = 'paid'
group by day
