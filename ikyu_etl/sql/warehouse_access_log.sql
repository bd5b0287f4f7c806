select * from ikyu.access_log
