select * from ikyu.session_facts
