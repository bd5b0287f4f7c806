with events as (
    select *, epoch_us(time) as micros
    from ikyu.warehouse_access_log
),

spaced as (
    select *, micros - lag(micros) over (partition by visitor_key order by micros) as silence
    from events
),

-- A stretch of activity starts after a long silence. Events at the same instant share one frame.
stretches as (
    select
        *,
        max(case when silence is null or silence > $gap_micros then micros end) over since as stretch,
        max(case when silence is null or silence > $gap_micros then day end) over since as stretch_day
    from spaced
    window since as (partition by visitor_key order by micros)
),

-- A stretch is one session through its first midnight, and is cut at each later one.
filed as (
    select *, case when date_diff('day', stretch_day, day) <= 1 then stretch_day else day end as session_day
    from stretches
),

-- The text that follows the time settles ties. Times since 2001 have 16 digits, and earlier ones 15.
ordered as (
    select *, cast(micros + 1000000000000000 as varchar) as at_time
    from filed
),

visits as (
    select
        session_day as day,
        visitor_key,
        min(micros) as start_micros,
        max(micros) as end_micros,
        min(time) as started_at,
        max(time) as ended_at,
        count(*) as page_views,
        count(case when day > session_day then 1 end) as next_day_page_views,
        count(distinct hotel_id) as hotels_viewed,
        substring(min(at_time || user_key), 17) as user_key,
        substring(min(at_time || page), 17) as landing_page,
        substring(max(at_time || page), 17) as exit_page
    from ordered
    group by visitor_key, stretch, session_day
),

arrivals as (
    select
        visits.visitor_key,
        visits.start_micros,
        min(events.referrer_host) as referrer_host,
        min(events.campaign_source) as campaign_source,
        lower(min(events.user_agent)) as agent
    from visits
    inner join events on events.visitor_key = visits.visitor_key and events.micros = visits.start_micros
    group by visits.visitor_key, visits.start_micros
),

classified as (
    select
        *,
        case
            when campaign_source is not null then 'campaign'
            when referrer_host is null then 'direct'
            when regexp_matches(referrer_host, '(^|\.)(google|bing|yahoo|duckduckgo|baidu|naver|yandex)\.')
                then 'search'
            when regexp_matches(
                referrer_host, '(^|\.)((facebook|instagram|twitter|x|youtube|tiktok)\.com|t\.co|line\.me)$'
            ) then 'social'
            else 'referral'
        end as referrer_source,
        case
            when agent is null then 'unknown'
            when regexp_matches(agent, 'bot[^_ ]|bot$|crawl|spider|slurp|headless|^curl|^wget|python|scrapy')
                then 'bot'
            when regexp_matches(agent, 'ipad|tablet') then 'tablet'
            when regexp_matches(agent, 'mobi|iphone') then 'mobile'
            when regexp_matches(agent, 'android') then 'tablet'
            else 'desktop'
        end as device
    from arrivals
)

select
    visits.day,
    visits.visitor_key || '-' || cast(visits.start_micros as varchar) as session_id,
    visits.visitor_key,
    visits.user_key,
    visits.page_views,
    visits.started_at,
    visits.ended_at,
    floor((visits.end_micros - visits.start_micros) / 1000000) as duration_seconds,
    visits.landing_page,
    visits.exit_page,
    classified.referrer_source,
    classified.referrer_host,
    classified.device,
    classified.device = 'bot' as is_bot,
    visits.hotels_viewed,
    visits.next_day_page_views
from visits
inner join classified
    on classified.visitor_key = visits.visitor_key and classified.start_micros = visits.start_micros
