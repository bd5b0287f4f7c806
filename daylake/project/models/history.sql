-- Each version of each key, from the landed rows, among which the replaced ones have a time of going.
with seen as (
    select
        *,
        daylake_gone is null and 1 = row_number() over (
            partition by {key}
            order by daylake_gone is null desc, {order} desc nulls last, daylake_file desc, daylake_line desc
        ) as daylake_stands
    from {landed}
),

-- The row that stands is always the last, so that the open versions are the rows of the source's table.
placed as (
    select
        *,
        row_number() over (
            partition by {key} order by daylake_stands, {sequence}, daylake_file, daylake_line
        ) as daylake_place
    from seen
),

compared as (
    select
        *,
        daylake_place > 1 and {is_same} as daylake_is_same,
        max({order}) over earlier as daylake_highest,
        max(daylake_gone) over earlier as daylake_earlier_gone,
        count(daylake_gone) over earlier = daylake_place - 1
            and daylake_read > max(daylake_gone) over earlier as daylake_returns,
        case when not bool_or(daylake_stands) over versions then max(daylake_gone) over versions end as daylake_end
    from placed
    window
        versions as (partition by {key}),
        in_order as (partition by {key} order by daylake_place),
        earlier as (partition by {key} order by daylake_place rows between unbounded preceding and 1 preceding)
),

-- A row that changed while its time did not move forward is valid from when it was read.
starts as (
    select
        *,
        case
            when daylake_highest is null or {order} > daylake_highest then coalesce({time}, daylake_read)
            else greatest(daylake_read, coalesce(daylake_earlier_gone, daylake_read))
        end as daylake_start
    from compared
    where not daylake_is_same or daylake_returns
),

dated as (
    select
        *,
        min(daylake_start) over (
            partition by {key} order by daylake_place rows between current row and unbounded following
        ) as valid_from
    from starts
),

-- A version ends when the next begins, or earlier if its key was absent in between.
ended as (
    select
        *,
        case
            when lead(valid_from) over in_order is null then daylake_end
            when lead(daylake_returns) over in_order
                then least(lead(valid_from) over in_order, lead(daylake_earlier_gone) over in_order)
            else lead(valid_from) over in_order
        end as daylake_until
    from dated
    window in_order as (partition by {key} order by daylake_place)
)

select {columns}, valid_from, case when daylake_until < valid_from then valid_from else daylake_until end as valid_to
from ended
