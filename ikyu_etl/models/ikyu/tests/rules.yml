unit_tests:
  - name: a_session_runs_through_midnight_and_ends_after_a_silence
    model: ikyu.sessions
    given:
      - input: ikyu.warehouse_access_log
        format: csv
        rows: |
          day,time,visitor_key,user_key,page,kind,line,tiebreak
          2021-03-01,2021-03-01 23:59:50,a,,/first,page,1,0
          2021-03-02,2021-03-02 00:00:10,a,u,/second,page,2,0
          2021-03-02,2021-03-02 00:00:11,a,u,/logo.png,file,3,0
          2021-03-02,2021-03-02 23:00:00,a,,/again,page,4,0
    expect:
      rows:
        - {day: 2021-03-01, user_key: u, page_views: 2, landing_page: /first, next_day_page_views: 1}
        - {day: 2021-03-02, page_views: 1, landing_page: /again, next_day_page_views: 0}

  - name: page_views_stand_on_the_first_booking_of_a_session
    model: ikyu.session_facts
    given:
      - input: ikyu.session_users
        rows:
          - day: 2021-03-01
            session_id: s
            user_key: u
            page_views: 7
            is_bot: false
            started_at: 2021-03-01 23:00:00
            ended_at: 2021-03-02 00:30:00
      - input: ikyu.hotel_bookings
        format: csv
        rows: |
          day,booking_id,user_key,booked_at,total_price,status
          2021-03-01,first,u,2021-03-01 23:10:00,100,confirmed
          2021-03-02,second,u,2021-03-02 00:10:00,50,confirmed
          2021-03-02,cancelled,u,2021-03-02 00:20:00,999,cancelled
          2021-03-02,by_phone,other,2021-03-02 09:00:00,30,confirmed
    expect:
      rows:
        - {day: 2021-03-01, booking_id: first, page_views: 7, revenue: 100, converted: true}
        - {day: 2021-03-01, booking_id: second, page_views: 0, revenue: 50}
        - {day: 2021-03-02, booking_id: by_phone, page_views: 0, revenue: 30}

  - name: an_age_band_changes_on_the_birthday
    model: ikyu.masked_users
    given:
      - input: ikyu.users
        rows:
          - {day: 2021-03-01, user_key: today, birth_date: 1991-03-01}
          - {day: 2021-03-01, user_key: tomorrow, birth_date: 1991-03-02}
          - {day: 2021-03-01, user_key: unknown}
    expect:
      rows:
        - {user_key: today, age_band: 30-39}
        - {user_key: tomorrow, age_band: 20-29}
        - {user_key: unknown}
