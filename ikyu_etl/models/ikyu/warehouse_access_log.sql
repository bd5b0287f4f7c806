-- The access log in the warehouse, where sessions are computed.
-- not null: time, log, line, kind, is_bot
select * from ikyu.access_log
