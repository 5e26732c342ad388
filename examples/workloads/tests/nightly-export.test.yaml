file: ../nightly-export.yaml
cases:
  - name: two regions are exported at a time, and all are reported
    startAt: "2030-03-01T02:00:00Z"
    steps:
      export: [{after: 10m, output: done.csv}]
      report: [{status: 201}]
    expect:
      phase: Succeeded
      elapsed: 20m
      requests:
        export[2]: [{env: {REGION: apac, DAY: "2030-03-01"}}]
        report: [{body: {outcome: Succeeded, files: [done.csv, done.csv, done.csv]}}]

  - name: a region that keeps failing is reported
    params: {regions: [eu]}
    steps:
      export: [{fail: the disk is full}]
      report: [{status: 201}]
    expect:
      phase: Failed
      message: the disk is full
      calls: [export, export, export, report]
      requests:
        report: [{bodyIncludes: {outcome: Failed}}]

  - name: an export that hangs is stopped at the deadline
    params: {regions: [eu]}
    steps:
      export: [{timeout: true}]
      report: [{status: 201}]
    expect: {phase: Failed, reason: DeadlineExceeded, elapsed: 6h}
