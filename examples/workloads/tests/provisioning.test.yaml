file: ../provisioning.yaml
cases:
  - name: an approved database is started, and waited for
    params: {size: large}
    events: [{at: 1d, type: review, data: {approved: true}}]
    steps:
      reserve: [{status: 503}, {status: 201, body: {id: db-1}}]
      ask: [{status: 202}]
      start: [{status: 202}]
      ready: [{body: {state: starting}}, {body: {state: starting}}, {body: {state: ready}}]
    expect:
      phase: Succeeded
      calls: [reserve, reserve, ask, start, ready, ready, ready]
      requests:
        ask: [{bodyIncludes: {question: "May default have a large database?"}}]
        start: [{url: "http://cloud.infra.svc/databases/db-1/start"}]

  - name: with no answer in two days, the reservation is given back
    steps:
      reserve: [{status: 201, body: {id: db-1}}]
      ask: [{status: 202}]
      reserve.undo: [{status: 204}]
    expect:
      phase: Failed
      reason: DeadlineExceeded
      elapsed: 2d
      requests:
        reserve.undo: [{method: DELETE, url: "http://cloud.infra.svc/databases/db-1"}]

  - name: a database that breaks is stopped, and then deleted
    events: [{at: 1h, type: review, data: {approved: true}}]
    steps:
      reserve: [{status: 201, body: {id: db-1}}]
      ask: [{status: 202}]
      start: [{status: 202}]
      ready: [{body: {state: broken}}]
      start.undo: [{status: 202}]
      reserve.undo: [{status: 404}]
    expect:
      phase: Failed
      reason: FailIfTrue
      calls: [reserve, ask, start, ready, start.undo, reserve.undo]
