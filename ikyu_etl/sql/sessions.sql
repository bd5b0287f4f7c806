with edges as (
    select
        epoch_us(max(case when day < $first_built then time end)) + $gap_micros as opening,
        epoch_us(min(case when day > $last_built then time end)) - $gap_micros as closing
    from ikyu.warehouse_access_log
    where day < $first_built or day > $last_built
),

crossing as (
    select visitor_key
    from ikyu.warehouse_access_log
    cross join edges
    where day in ($first_built, $last_built) and (epoch_us(time) <= opening or epoch_us(time) >= closing)
),

-- The neighbouring days matter only for the few visitors whose activity may run over into them.
relevant as (
    select * from ikyu.warehouse_access_log where day between $first_built and $last_built
    union all
    select *
    from ikyu.warehouse_access_log
    where (day < $first_built or day > $last_built) and visitor_key in (select visitor_key from crossing)
),

events as (
    select
        *,
        epoch_us(time) as micros,
        epoch_us(time) - epoch_us(time) % $gap_micros as slot,
        -- The order of the events inside a slot. A gap is under 2^36 microseconds.
        epoch_us(time) % $gap_micros * 134217728 + tiebreak as place,
        nullif(regexp_extract(page, $hotel_pattern, 1), '') as hotel_id
    from relevant
),

-- Events in one slot are never more than the gap apart, so they can be summed up before any sorting.
bursts as (
    select
        visitor_key,
        day,
        slot,
        min(time) as started_at,
        max(time) as ended_at,
        count(*) as page_views,
        min(case when user_key is not null then cast(micros + 1000000000000000 as varchar) || user_key end)
            as first_login,
        arg_min(page, place) as landing_page,
        arg_max(page, place) as exit_page,
        arg_min(coalesce(query, ''), place) as query,
        arg_min(coalesce(referrer_host, ''), place) as referrer_host,
        arg_min(coalesce(user_agent, ''), place) as agent,
        string_agg(hotel_id, '/') as hotels
    from events
    group by visitor_key, day, slot
),

marked as (
    select
        *,
        coalesce(
            epoch_us(started_at) - lag(epoch_us(ended_at)) over (partition by visitor_key order by started_at)
            > $gap_micros,
            true
        ) as follows_silence
    from bursts
),

stretches as (
    select
        *,
        max(case when follows_silence then epoch_us(started_at) end) over so_far as stretch,
        max(case when follows_silence then day end) over so_far as stretch_day
    from marked
    window so_far as (partition by visitor_key order by started_at rows unbounded preceding)
),

-- A stretch of activity is one session through its first midnight, and is cut at each later one.
filed as (
    select *, case when date_diff('day', stretch_day, day) <= 1 then stretch_day else day end as session_day
    from stretches
),

visits as (
    select
        session_day as day,
        visitor_key,
        min(started_at) as started_at,
        max(ended_at) as ended_at,
        sum(page_views) as page_views,
        sum(case when day > session_day then page_views else 0 end) as next_day_page_views,
        -- The time in front has 16 digits. On a tie the lowest key wins.
        substring(min(first_login), 17) as user_key,
        arg_min(landing_page, started_at) as landing_page,
        arg_max(exit_page, started_at) as exit_page,
        arg_min(query, started_at) as query,
        nullif(arg_min(referrer_host, started_at), '') as referrer_host,
        lower(arg_min(agent, started_at)) as agent,
        string_agg(hotels, '/') as hotels
    from filed
    group by visitor_key, stretch, session_day
),

classified as (
    select
        *,
        case
            when query like '%utm_source=%' then 'campaign'
            when referrer_host is null then 'direct'
            when regexp_matches(referrer_host, '(^|\.)(google|bing|yahoo|duckduckgo|baidu|naver|yandex)\.')
                then 'search'
            when regexp_matches(
                referrer_host, '(^|\.)((facebook|instagram|twitter|x|youtube|tiktok)\.com|t\.co|line\.me)$'
            ) then 'social'
            else 'referral'
        end as referrer_source,
        case
            when agent = '' then 'unknown'
            when regexp_matches(agent, 'bot[^_ ]|bot$|crawl|spider|slurp|headless|^curl|^wget|python|scrapy')
                then 'bot'
            when agent like '%ipad%' or agent like '%tablet%' then 'tablet'
            when agent like '%mobi%' or agent like '%iphone%' then 'mobile'
            when agent like '%android%' then 'tablet'
            else 'desktop'
        end as device
    from visits
)

select
    day,
    visitor_key || '-' || cast(epoch_us(started_at) as varchar) as session_id,
    visitor_key,
    user_key,
    page_views,
    started_at,
    ended_at,
    floor((epoch_us(ended_at) - epoch_us(started_at)) / 1000000) as duration_seconds,
    landing_page,
    exit_page,
    referrer_source,
    referrer_host,
    device,
    device = 'bot' as is_bot,
    coalesce(len(list_distinct(string_split(hotels, '/'))), 0) as hotels_viewed,
    next_day_page_views
from classified
