{# Each booking with the latest-started session of its user that was under way, if there was one. #}
{% macro attributed() %}
select *
from (
    select
        bookings.*,
        sessions.session_id,
        sessions.day as session_day,
        sessions.channel,
        -- With the status among the keys, a filter on it applies before the join.
        row_number() over (
            partition by bookings.status, bookings.booking_id
            order by sessions.started_at desc, sessions.session_id
        ) as preference
    from ikyu.hotel_bookings as bookings
    left join ikyu.session_users as sessions
        on sessions.user_key = bookings.user_key
        and sessions.started_at <= bookings.booked_at
        and epoch_us(bookings.booked_at) <= epoch_us(sessions.ended_at) + $gap_micros
) as candidates
where preference = 1
{% endmacro %}
