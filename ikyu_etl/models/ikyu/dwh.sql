-- The table for analysts: sessions and bookings with hotel and masked user attributes.
-- not null: page_views, bookings, revenue
-- daily totals: page_views, bookings, revenue
-- daily chart: revenue
select * from ikyu.session_facts
