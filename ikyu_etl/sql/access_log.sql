select * from ikyu.landed_events
