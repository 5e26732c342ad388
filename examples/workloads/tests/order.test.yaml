# redrive test examples/workloads/tests
file: ../order.yaml
cases:
  - name: webhooks that come twice and out of order ship the order once
    params: {order: "1043"}
    events:
      - {id: e2, type: paid, data: {amount: 120}}
      - {at: 1m, id: e1, type: placed, data: {amount: 120}}
      - {at: 2m, id: e2, type: paid, data: {amount: 120}}
      - {at: 2d, id: e3, type: delivered}
    steps:
      ship: [{status: 202}]
    expect:
      phase: Succeeded
      elapsed: 2d
      requests:
        ship: [{method: POST, url: "http://shipping.shop.svc/orders/1043/ship"}]

  - name: a payment that never comes is noticed, and nothing is shipped
    params: {order: "1043"}
    events:
      - {type: placed, data: {amount: 120}}
    expect: {phase: Tombstoned, reason: AwaitingEvent, calls: []}

  - name: a payment of another amount fails the order
    params: {order: "1043"}
    events:
      - {type: placed, data: {amount: 120}}
      - {type: paid, data: {amount: 12}}
    expect: {phase: Failed, reason: FailIfTrue, calls: []}
