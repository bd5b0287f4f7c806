with entries as (
    select day, page_views from staged
    union all
    select day, -page_views from ikyu.sessions
)

select day from entries group by day having sum(page_views) <> 0
