-- Each day has its sessions' page views.
-- table: ikyu.session_users
-- scope: batch
with entries as (
    select day, page_views from ikyu.session_users
    union all
    select day, -page_views from ikyu.sessions
)

select day from entries group by day having sum(page_views) <> 0
