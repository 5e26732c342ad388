# Sample work in every state, for `make dev`. The operator's own probes, at SERVICE, stand in for other services.
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: order}
spec:
  paramsSchema:
    required: [order]
    properties:
      order: {type: integer, title: Order number}
      carrier: {enum: [healthz, expired], title: Carrier, description: "healthz takes every parcel, and expired refuses it."}
      gift: {type: boolean, title: Wrap it as a gift}
  params: {carrier: healthz, gift: false}
  ttl: {succeeded: 20s}
  steps:
    - {name: reserve, http: {url: SERVICE/healthz}}
    - {name: charge, needs: [reserve], http: {url: SERVICE/healthz}}
    - {name: wrap, needs: [reserve], when: params.gift, sleep: 1s}
    - {name: ship, needs: [charge, wrap], when: "steps.charge.phase == 'Succeeded'", http: {url: "SERVICE/${{ params.carrier }}"}}
    - {name: notify, needs: [ship], http: {url: SERVICE/healthz}}
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: crm-sync}
spec:
  params: {account: acme}
  backoff: {pollInterval: 500ms}
  giveUp: {maxNoops: 2}
  steps:
    - {name: fetch, http: {url: SERVICE/healthz}}
    - name: upload
      needs: [fetch]
      http: {url: SERVICE/healthz, secretHeaders: {Authorization: {name: crm, key: token, prefix: "Bearer "}}}
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: heartbeat}
spec:
  schedule: {cron: "@every 30s", historyLimit: 2}
  steps: [{name: ping, http: {url: SERVICE/healthz}}]
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata: {name: load}
spec:
  params: {pack: {}}
  steps: [{name: copy, sleep: 1s}]
---
apiVersion: redrive.dev/v1alpha1
kind: StepPolicy
metadata: {name: warehouse}
spec:
  retry: {attempts: 3, initialDelay: 100ms, exhausted: Block}
  circuitBreaker: {minimumCalls: 2, breakDuration: 10m}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: stock-count}
spec:
  steps: [{name: count, policy: warehouse, http: {url: "CLOSED/stock"}}]
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: refund-88, labels: {team: support}}
spec:
  params: {order: 988, amount: 240}
  giveUp: {maxNoops: 0, maxStall: 0}
  steps:
    - {name: look-up, http: {url: SERVICE/healthz}}
    - name: approve
      needs: [look-up]
      event:
        type: refund.reviewed
        prompt: Refund ${{ params.amount }} EUR for order ${{ params.order }}?
        schema: {required: [approved], properties: {approved: {type: boolean, title: Approve}, note: {type: string, title: Note}}}
    - {name: refund, needs: [approve], when: steps.approve.output.data.approved, http: {url: SERVICE/healthz}}
  finally: [{name: close-ticket, http: {url: SERVICE/healthz}}]
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: year-end-report}
spec:
  steps:
    - {name: total, timeout: 2h, sql: {postgres: {secretRef: {name: catalog}}, query: "SELECT 1 FROM pg_sleep(3600)"}}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: trial-reminder}
spec:
  steps: [{name: wait, sleep: 7d}, {name: remind, needs: [wait], http: {url: SERVICE/healthz}}]
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: price-update}
spec: {suspend: true, steps: [{name: publish, http: {url: SERVICE/healthz}}]}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: spring-campaign}
spec: {cancel: true, steps: [{name: send, sleep: 1h}]}
---
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata: {name: restock}
spec:
  steps:
    - {name: orders, forEach: {items: "[2001, 2002, 2003]"}, run: {template: order, params: {order: "${{ item }}"}}}
---
apiVersion: redrive.dev/v1alpha1
kind: PackReconcile
metadata: {name: receipts}
spec:
  source: {bucket: receipts, endpoint: STORE, secretRef: {name: s3}}
  format: Opaque
  catalog: {postgres: {secretRef: {name: catalog}, table: receipts}}
  trigger: {template: load}
---
# Its bucket does not exist.
apiVersion: redrive.dev/v1alpha1
kind: PackReconcile
metadata: {name: invoices}
spec:
  source: {bucket: invoices, endpoint: STORE, secretRef: {name: s3}}
  format: Opaque
  catalog: {postgres: {secretRef: {name: catalog}, table: invoices}}
---
apiVersion: redrive.dev/v1alpha1
kind: Webhook
metadata: {name: storefront}
spec:
  verify: {scheme: Token, secretRef: {name: storefront}}
  rules: [{start: {template: order, params: {order: "${{ request.body.order }}"}}}]
