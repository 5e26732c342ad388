# Provisions a database through a slow REST API once a person has approved it, and undoes its steps unless all goes well.
# The operator needs a --public-url, which the chart and `make dev` give it.
#   kubectl apply -f examples/workloads/provisioning.yaml
#   redrive run --template provision-database -p size=large --watch
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: provision-database
spec:
  params:
    size: small
    cloud: http://cloud.infra.svc
    approvals: http://approvals.infra.svc
  steps:
    - name: reserve
      retry: {attempts: 5}
      http:
        url: ${{ params.cloud }}/databases
        body: {size: "${{ params.size }}", owner: "${{ execution.namespace }}"}
        output: response.body.id
      undo:
        # If it is not known whether the call arrived, there is no id. The API expires what is never started.
        when: output != null
        retry: {attempts: 5}
        http:
          method: DELETE
          url: ${{ params.cloud }}/databases/${{ output }}
          successIf: response.status < 300 || response.status == 404
    - name: ask
      needs: [reserve]
      retry: {attempts: 5}
      http:
        url: ${{ params.approvals }}/requests
        body:
          question: May ${{ execution.namespace }} have a ${{ params.size }} database?
          answerTo: ${{ callbackUrl('review') }}
        output: response.status
    - name: review
      needs: [ask]
      # A browser that opens the link in answerTo shows this question, with a form.
      event:
        type: review
        prompt: May ${{ execution.namespace }} have a ${{ params.size }} database?
        schema:
          type: object
          required: [approved]
          properties:
            approved: {type: boolean, title: "Do you approve?"}
            comment: {type: string, title: Comment}
      deadline: 2d
      failIf: "!output.data.approved"
    - name: start
      needs: [review]
      retry: {attempts: 5}
      http:
        method: POST
        url: ${{ params.cloud }}/databases/${{ steps.reserve.output }}/start
        output: response.status
      undo:
        retry: {attempts: 5}
        http: {method: POST, url: "${{ params.cloud }}/databases/${{ steps.reserve.output }}/stop"}
    - name: ready
      needs: [start]
      deadline: 1h
      failIf: output != 'ready'
      http:
        url: ${{ params.cloud }}/databases/${{ steps.reserve.output }}
        until: response.body.state != 'starting'
        output: response.body.state
