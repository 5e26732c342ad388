file: ../parquet.yaml
cases:
  - name: a load that hangs is stopped, and tried again
    params:
      pack: {bucket: landing, key: 2030/a.parquet, records: 1200}
    steps:
      load: [{timeout: true}, {after: 1m, output: loaded}]
    expect:
      phase: Succeeded
      steps:
        load: {attempts: 2, output: loaded}
      requests:
        load:
          - env: {FILE: "s3://landing/2030/a.parquet", ROWS: "1200"}
          - env: {FILE: "s3://landing/2030/a.parquet", ROWS: "1200"}
