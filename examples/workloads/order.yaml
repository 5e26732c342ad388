# An order that signed webhooks drive from start to end. Stripe says that it was placed and that it was paid, in either
# order and perhaps twice. It is then shipped, and the carrier says when it has arrived.
#   kubectl create secret generic stripe --from-literal secret=whsec_...
#   kubectl create secret generic carrier --from-literal secret=...
#   kubectl apply -f examples/workloads/order.yaml
#   kubectl get webhooks    # shows the URL to give to each sender
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: order
spec:
  params:
    shipping: http://shipping.shop.svc
  paramsSchema:
    type: object
    required: [order]
  # A repeat is recognised for as long as the run exists, and Stripe can resend an event for 30 days.
  ttl: {succeeded: 30d}
  steps:
    - name: placed
      event: {type: placed}
    - name: paid
      needs: [placed]
      event: {type: paid}
      failIf: output.data.amount != steps.placed.output.data.amount
    - name: ship
      needs: [paid]
      retry: {attempts: 5, exhausted: Block}
      http:
        method: POST
        url: ${{ params.shipping }}/orders/${{ params.order }}/ship
    - name: delivered
      needs: [ship]
      event: {type: delivered}
---
# The shop puts the order's number in the metadata of both the Checkout Session and its PaymentIntent. Whichever event
# comes first starts the run.
apiVersion: redrive.dev/v1alpha1
kind: Webhook
metadata:
  name: payments
spec:
  verify: {scheme: Stripe, secretRef: {name: stripe}}
  rules:
    - when: request.body.type == 'checkout.session.completed' && has(request.body.data.object.metadata.order)
      start:
        template: order
        name: order-${{ request.body.data.object.metadata.order }}
        params: {order: "${{ request.body.data.object.metadata.order }}"}
      send:
        type: placed
        data: {amount: "${{ request.body.data.object.amount_total }}"}
    - when: request.body.type == 'payment_intent.succeeded' && has(request.body.data.object.metadata.order)
      start:
        template: order
        name: order-${{ request.body.data.object.metadata.order }}
        params: {order: "${{ request.body.data.object.metadata.order }}"}
      send:
        type: paid
        data: {amount: "${{ request.body.data.object.amount_received }}"}
---
apiVersion: redrive.dev/v1alpha1
kind: Webhook
metadata:
  name: carrier
spec:
  verify: {scheme: Hmac, header: X-Signature, prefix: sha256=, secretRef: {name: carrier}}
  rules:
    - when: request.body.status == 'delivered'
      send:
        execution: order-${{ request.body.reference }}
        type: delivered
