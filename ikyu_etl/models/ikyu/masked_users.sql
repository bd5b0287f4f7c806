-- Each user with the date of birth coarsened to an age band.
-- key: user_key
-- not null: user_key
-- coarsened: age_band
with aged as (
    select
        *,
        -- Dates as YYYYMMDD numbers differ by 10,000 for each full year.
        (extract(year from day) - extract(year from birth_date)) * 10000
        + (extract(month from day) - extract(month from birth_date)) * 100
        + (extract(day from day) - extract(day from birth_date)) as age
    from ikyu.users
)

select
    day,
    user_key,
    case
        when age < 0 then null
        when age < 200000 then '0-19'
        when age < 300000 then '20-29'
        when age < 400000 then '30-39'
        when age < 500000 then '40-49'
        when age < 600000 then '50-59'
        when age < 700000 then '60-69'
        when age >= 700000 then '70+'
    end as age_band,  -- Such as `30-39`, as of the user's day in `masked_users`.
    gender,
    prefecture
from aged
