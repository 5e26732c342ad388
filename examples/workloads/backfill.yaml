# Reindexes 10,000 accounts. One Execution holds at most 1,000 items, so it gives a hundred to each of a hundred children.
#   kubectl apply -f examples/workloads/backfill.yaml
#   redrive run --template backfill --watch
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: backfill
spec:
  params: {batches: 100, batchSize: 100, search: "http://search.shop.svc"}
  steps:
    - name: batches
      forEach: {items: lists.range(params.batches), parallelism: 5}
      # A further attempt of a batch goes on with the accounts that it has not done.
      retry: {attempts: 3}
      run:
        template: backfill-batch
        params:
          first: ${{ item * params.batchSize }}
          count: ${{ params.batchSize }}
          search: ${{ params.search }}
  output: "{'accounts': steps.batches.output.sum()}"
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: backfill-batch
spec:
  params: {first: 0, count: 100, search: "http://search.shop.svc"}
  steps:
    - name: accounts
      forEach: {items: lists.range(params.count), parallelism: 20}
      http:
        method: POST
        url: ${{ params.search }}/accounts/${{ params.first + item }}/reindex
        output: response.status
  output: size(steps.accounts.output)
