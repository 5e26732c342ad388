# Deploys a service to several regions in waves. If a region fails, all that were deployed are rolled back, the last wave first.
#   kubectl apply -f examples/workloads/rollout.yaml
#   redrive run --template rollout -p version=1.10.0 --watch
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: rollout
spec:
  params:
    service: shop
    version: latest
    api: http://deployer.infra.svc
    waves: [[canary], [eu-west, eu-north], [us-east, us-west]]
  concurrency:
    key: rollout-${{ params.service }}
  steps:
    - name: waves
      forEach: {items: params.waves, parallelism: 1}
      run:
        template: rollout-wave
        params:
          url: ${{ params.api }}/services/${{ params.service }}
          targets: "${{ item.map(region, {'region': region, 'version': params.version}) }}"
      undo:
        # A wave that has failed has no output, and has rolled itself back.
        when: output != null
        run:
          template: rollout-wave
          params:
            url: ${{ params.api }}/services/${{ params.service }}
            targets: ${{ output }}
---
# Deploys to some regions at once. Its output is the targets that would take that back.
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: rollout-wave
spec:
  params: {url: "", targets: []}
  steps:
    - name: regions
      forEach: {items: params.targets}
      run:
        template: rollout-region
        params: {url: "${{ params.url }}", target: "${{ item }}"}
      undo:
        when: output != null
        run:
          template: rollout-region
          params: {url: "${{ params.url }}", target: "${{ output }}"}
  output: steps.regions.output
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: rollout-region
spec:
  params: {url: "", target: {region: "", version: ""}}
  steps:
    - name: before
      retry: {attempts: 5}
      http:
        url: ${{ params.url }}/${{ params.target.region }}
        output: response.body.version
    - name: deploy
      needs: [before]
      retry: {attempts: 5}
      http:
        method: PUT
        url: ${{ params.url }}/${{ params.target.region }}
        body: {version: "${{ params.target.version }}"}
      undo:
        http:
          method: PUT
          url: ${{ params.url }}/${{ params.target.region }}
          body: {version: "${{ steps.before.output }}"}
    - name: healthy
      needs: [deploy]
      deadline: 15m
      failIf: output != 'healthy'
      http:
        url: ${{ params.url }}/${{ params.target.region }}
        until: response.body.state != 'starting'
        output: response.body.state
  output: "{'region': params.target.region, 'version': steps.before.output}"
