-- One visitor's page views with no gap longer than the setting. A session runs through one midnight.
-- key: session_id, day
-- reads: ikyu.warehouse_access_log before=2 after=1 unchecked
-- not null: session_id, page_views
-- not personal: referrer_source, hotels_viewed, channel
-- daily totals: page_views
-- files by: day
with views as not materialized (
    select * from ikyu.warehouse_access_log where kind = 'page'
),

-- Besides those of the setting, the site's hosts are those that were asked, and the main referrer of its files.
own_hosts as (
    select day, host from ikyu.warehouse_access_log where host is not null group by day, host
    union all
    select day, host
    from (
        select day, referrer_host as host, row_number() over (partition by day order by count(*) desc, referrer_host) as place
        from ikyu.warehouse_access_log
        where kind = 'file' and referrer_host is not null
        group by day, referrer_host
    ) as referrers
    where place = 1
),

edges as (
    select
        epoch_us(max(case when day < $first_built then time end)) + $gap_micros as opening,
        epoch_us(min(case when day > $last_built then time end)) - $gap_micros as closing
    from views
    where day < $first_built or day > $last_built
),

crossing as (
    select visitor_key
    from views
    cross join edges
    where day in ($first_built, $last_built) and (epoch_us(time) <= opening or epoch_us(time) >= closing)
),

-- The neighbouring days matter only for the few visitors whose activity may run over into them.
relevant as (
    select * from views where day between $first_built and $last_built
    union all
    select *
    from views
    where (day < $first_built or day > $last_built) and visitor_key in (select visitor_key from crossing)
),

events as (
    select
        *,
        epoch_us(time) as micros,
        epoch_us(time) - epoch_us(time) % $gap_micros as slot,
        -- The order of the events inside a slot: by time, then by line, then by checksum.
        cast(epoch_us(time) % $gap_micros as decimal(20, 0)) * 17592186044416
            + (line * 4096 + tiebreak % 4096) as place,
        nullif(regexp_extract(page, $hotel_pattern, 1), '') as hotel_id
    from relevant
    where visitor_key >= $from_key and visitor_key < $to_key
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
        arg_min(device, place) as device,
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
        arg_min(device, started_at) as device,
        string_agg(hotels, '/') as hotels
    from filed
    group by visitor_key, stretch, session_day
),

referred as (
    select
        visits.*,
        case
            when own.host is null and not regexp_matches(referrer_host, $host_pattern) then referrer_host
        end as outside_host,
        nullif(regexp_extract(query, '(?:^|&)utm_source=([^&]*)', 1), '') as utm_source,
        nullif(regexp_extract(query, '(?:^|&)utm_medium=([^&]*)', 1), '') as utm_medium,
        nullif(regexp_extract(query, '(?:^|&)utm_campaign=([^&]*)', 1), '') as utm_campaign
    from visits
    left join (
        select distinct day, case when host like 'www.%' then substring(host, 5) else host end as host from own_hosts
    ) as own
        on own.day = visits.day
        and own.host = case when referrer_host like 'www.%' then substring(referrer_host, 5) else referrer_host end
),

-- A campaign's own word for its source counts before the referrer.
origins as (
    select
        *,
        lower(coalesce(utm_medium, '')) as medium,
        case
            when regexp_matches(origin, '(^|\.)(mail|webmail|outlook|gmail)\.|^com\.google\.android\.gm$|^(e-?mail|newsletter)$')
                then 'email'
            when regexp_matches(
                origin,
                '^((www|[a-z]{2}|m|search|[a-z]+\.search)\.)?(google|bing|yahoo|duckduckgo|baidu|naver|yandex|ecosia|brave)(\.[a-z]{2,3}){0,2}$|googlequicksearchbox$'
            ) then 'search'
            when regexp_matches(
                origin,
                '(^|\.)((facebook|instagram|twitter|youtube|tiktok|linkedin|pinterest|reddit|threads)(\.com|\.net)?|x\.com|t\.co|line\.me|lnkd\.in|bsky\.app)$'
            ) then 'social'
        end as origin_kind
    from (select *, lower(coalesce(utm_source, outside_host)) as origin from referred) as named
),

classified as (
    select
        *,
        case
            when utm_source is not null then 'campaign'
            when outside_host is null then 'direct'
            when origin_kind in ('search', 'social') then origin_kind
            else 'referral'
        end as referrer_source,
        case
            when regexp_matches(query, '(^|&)(gclid|gbraid|wbraid|msclkid|yclid)=') then 'paid_search'
            when regexp_matches(medium, '^(e[-_ ]?mail|mail|newsletter)$') then 'email'
            when medium like '%social%' then 'social'
            when regexp_matches(medium, '^(cpc|ppc|paid[-_ ]?search|sem)$')
                then case when origin_kind = 'social' then 'social' else 'paid_search' end
            when medium = 'organic' then 'organic_search'
            when medium = 'referral' then 'referral'
            when origin_kind in ('email', 'social') then origin_kind
            when medium <> '' then 'other'
            when origin_kind = 'search' then 'organic_search'
            when regexp_matches(query, '(^|&)(fbclid|ttclid|twclid)=') then 'social'
            when utm_source is not null or utm_campaign is not null then 'other'
            when outside_host is not null then 'referral'
            else 'direct'
        end as channel
    from origins
)

select
    day,  -- The day the session starts.
    visitor_key || '-' || cast(epoch_us(started_at) as varchar) as session_id,  -- The visitor's key and the start.
    visitor_key,
    user_key,  -- A keyed hash of the user's id.
    page_views,  -- The session's successful requests for pages.
    started_at,  -- The first page view.
    ended_at,  -- The last page view.
    cast(floor((epoch_us(ended_at) - epoch_us(started_at)) / 1000000) as bigint)
        as duration_seconds,  -- From the first page view to the last.
    landing_page,  -- The first page.
    exit_page,  -- The last page.
    referrer_source,  -- `campaign`, `search`, `social`, `referral` or `direct`.
    outside_host as referrer_host,  -- The host that linked to the page.
    device,  -- `mobile`, `tablet`, `desktop`, `bot` or `unknown`.
    device = 'bot' as is_bot,  -- Whether the user agent is a robot's.
    coalesce(len(list_distinct(string_split(hotels, '/'))), 0)
        as hotels_viewed,  -- How many different hotels' pages were viewed.
    channel,  -- `direct`, `organic_search`, `paid_search`, `email`, `social`, `referral` or `other`.
    utm_source,  -- The landing page's `utm_source`.
    utm_medium,  -- The landing page's `utm_medium`.
    utm_campaign,  -- The landing page's `utm_campaign`.
    next_day_page_views  -- Those of the page views that came after midnight.
from classified
