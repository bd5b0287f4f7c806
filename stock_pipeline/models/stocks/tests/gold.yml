unit_tests:
  - name: ties_are_kept_and_each_month_stands_alone
    model: stocks.gold
    given:
      - input: stocks.silver
        rows:
          - {ticker: AAA, date: 2024-01-02, open: 12}
          - {ticker: AAA, date: 2024-01-03, open: 9}
          - {ticker: AAA, date: 2024-01-31, open: 12}
          - {ticker: AAA, date: 2025-01-02, open: 5}
          - {ticker: BBB, date: 2024-01-03, open: 1}
    expect:
      rows:
        - {ticker: AAA, date: 2024-01-02}
        - {ticker: AAA, date: 2024-01-31}
        - {ticker: AAA, date: 2025-01-02}
        - {ticker: BBB, date: 2024-01-03}
