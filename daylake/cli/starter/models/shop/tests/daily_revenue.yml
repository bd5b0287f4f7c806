unit_tests:
  - name: refunds_do_not_count
    model: shop.daily_revenue
    given:
      - input: shop.orders
        rows:
          - {id: 1, day: 2024-01-31, status: paid, amount: 5}
          - {id: 2, day: 2024-01-31, status: refunded, amount: 2}
    expect:
      rows:
        - {day: 2024-01-31, orders: 1, revenue: 5}
