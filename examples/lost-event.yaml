# An order whose second webhook was lost. It is blocked as ChainGap, then tombstoned, and resumes when "e2" is appended.
apiVersion: redrive.dev/v1alpha1
kind: Execution
metadata:
  name: order-1042
spec:
  # Short, so that there is something to watch. By default this takes 30 minutes.
  backoff: {pollInterval: 500ms}
  giveUp: {maxNoops: 3}
  steps:
    - name: placed
      event: {type: order.placed}
    - name: paid
      needs: [placed]
      event: {type: payment.settled}
      failIf: output.data.amount != steps.placed.output.data.amount
    - name: pack
      needs: [paid]
      sleep: 200ms
  # Webhooks would append these. A manifest of your own should leave them out.
  events:
    - {id: e1, type: order.placed, data: {amount: 120}}
    - {id: e3, type: payment.settled, prev: e2, data: {amount: 120}}
