# Ships an order once its payment has settled. The payment provider's webhooks go to the events route, each naming the
# one before it as "prev", so they may come twice or out of order, and a lost one is noticed.
#   kubectl apply -f examples/workloads/order.yaml
#   redrive run --template order --name order-1043 -p order=1043
#   redrive send order-1043 --id e1 --type order.placed --data '{"amount": 120}'
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: order
spec:
  params:
    shipping: http://shipping.shop.svc
  ttl: {succeeded: 7d}
  steps:
    - name: placed
      event: {type: order.placed}
    - name: authorised
      needs: [placed]
      event: {type: payment.authorised}
    - name: settled
      needs: [authorised]
      event: {type: payment.settled}
      failIf: output.data.amount != steps.placed.output.data.amount
    - name: ship
      needs: [settled]
      retry: {attempts: 5, exhausted: Block}
      http:
        method: POST
        url: ${{ params.shipping }}/orders/${{ params.order }}/ship
