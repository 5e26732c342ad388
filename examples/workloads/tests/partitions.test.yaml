file: ../partitions.yaml
cases:
  - name: a day is staged, counted and then swapped in
    params: &day
      directory: events/dt=2030-01-02/
      packs:
        - {key: events/dt=2030-01-02/a.parquet, records: 2, partition: {dt: "2030-01-02"}}
        - {key: events/dt=2030-01-02/b.parquet, records: 3, partition: {dt: "2030-01-02"}}
    steps:
      clear: [{rowCount: 0}]
      stage: [{rowCount: 0}]
      count: [{rows: [{staged: 5}]}]
      replace: [{rowCount: 0}]
      tidy: [{rowCount: 0}]
    expect:
      phase: Succeeded
      requests:
        replace: [{query: "ALTER TABLE events REPLACE PARTITION  '2030-01-02'  FROM events_staging"}]
  - name: a file that was staged twice leaves the day as it was
    params: *day
    steps:
      clear: [{rowCount: 0}]
      stage: [{rowCount: 0}]
      count: [{rows: [{staged: 7}]}]
      tidy: [{rowCount: 0}]
    expect:
      phase: Failed
      calls: [clear, stage, stage, count, tidy]
