# redrive test examples/workloads/tests
file: ../order.yaml
cases:
  - name: webhooks that come twice and out of order ship the order once
    params: {order: "1043"}
    events:
      - {id: e1, type: order.placed, data: {amount: 120}}
      - {at: 1m, id: e3, prev: e2, type: payment.settled, data: {amount: 120}}
      - {at: 2m, id: e1, type: order.placed, data: {amount: 120}}
      - {at: 5m, id: e2, prev: e1, type: payment.authorised}
    steps:
      ship: [{status: 202}]
    expect:
      phase: Succeeded
      elapsed: 5m
      requests:
        ship: [{method: POST, url: "http://shipping.shop.svc/orders/1043/ship"}]

  - name: a lost webhook is noticed, and nothing is shipped
    params: {order: "1043"}
    events:
      - {id: e1, type: order.placed, data: {amount: 120}}
      - {id: e3, prev: e2, type: payment.authorised}
      - {id: e4, prev: e3, type: payment.settled, data: {amount: 120}}
    expect: {phase: Tombstoned, reason: ChainGap, calls: []}

  - name: a payment of another amount fails the order
    params: {order: "1043"}
    events:
      - {type: order.placed, data: {amount: 120}}
      - {type: payment.authorised}
      - {type: payment.settled, data: {amount: 12}}
    expect: {phase: Failed, reason: FailIfTrue, calls: []}
