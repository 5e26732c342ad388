file: ../backfill.yaml
cases:
  - name: a batch that fails goes on with the account that it has not done
    params: {batches: 2, batchSize: 3}
    steps:
      batches/accounts: [{status: 200}]
      batches[1]/accounts[2]: [{status: 400}, {status: 200}]
    expect:
      phase: Succeeded
      output: {accounts: 6}
      steps:
        batches[1]: {attempts: 2}
      requests:
        batches[1]/accounts[0]: [{url: "http://search.shop.svc/accounts/3/reindex"}]
        batches[1]/accounts[2]:
          - url: http://search.shop.svc/accounts/5/reindex
          - url: http://search.shop.svc/accounts/5/reindex

  - name: the batches add up to all accounts
    steps:
      batches: [{output: 100}]
    expect:
      phase: Succeeded
      output: {accounts: 10000}
      requests:
        batches[99]: [{template: backfill-batch, params: {first: 9900, count: 100, search: "http://search.shop.svc"}}]
