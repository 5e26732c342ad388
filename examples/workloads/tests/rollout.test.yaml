file: ../rollout.yaml
cases:
  - name: all waves are deployed
    params: {version: 1.10.0}
    steps:
      waves/regions/before: [{body: {version: 1.9.0}}]
      waves/regions/deploy: [{status: 202}]
      waves/regions/healthy: [{body: {state: starting}}, {body: {state: healthy}}]
    expect:
      phase: Succeeded
      requests:
        waves[2]/regions[1]/deploy:
          - {method: PUT, url: "http://deployer.infra.svc/services/shop/us-west", body: {version: 1.10.0}}

  - name: a region that breaks is rolled back, then the canary, and the last wave never starts
    params: {version: 1.10.0, waves: [[canary], [eu], [us]]}
    steps:
      waves/regions/before: [{body: {version: 1.9.0}}]
      waves/regions/deploy: [{status: 202}]
      waves[0]/regions/healthy: [{body: {state: healthy}}]
      waves[1]/regions/healthy: [{body: {state: crashing}}]
      waves/regions/deploy.undo: [{status: 202}]
      waves.undo: [{output: []}]
    expect:
      phase: Failed
      reason: ChildFailed
      calls:
        - waves[0]/regions/before
        - waves[0]/regions/deploy
        - waves[0]/regions/healthy
        - waves[1]/regions/before
        - waves[1]/regions/deploy
        - waves[1]/regions/healthy
        - waves[1]/regions/deploy.undo
        - waves.undo[0]
      requests:
        waves[1]/regions/deploy.undo: [{body: {version: 1.9.0}}]
        waves.undo:
          - params:
              url: http://deployer.infra.svc/services/shop
              targets: [{region: canary, version: 1.9.0}]
