# Each night, exports every region side by side, and reports how that went. A run that starts late still knows its date.
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: nightly-export
spec:
  schedule: {cron: "0 3 * * *", timeZone: Europe/Berlin, concurrencyPolicy: Forbid}
  params:
    regions: [eu, us, apac]
    audit: http://audit.data.svc/runs
  deadline: 6h
  steps:
    - name: export
      forEach: {items: params.regions, parallelism: 2}
      retry: {attempts: 3, initialDelay: 1m, maxDelay: 10m}
      job:
        container:
          # Your exporter goes here. What it writes to /dev/termination-log is the item's output.
          image: busybox:1.37
          command: [sh, -c, 'echo "exports/$DAY/$REGION.csv" >/dev/termination-log']
          env:
            - {name: REGION, value: "${{ item }}"}
            - {name: DAY, value: "${{ execution.scheduledAt.substring(0, 10) }}"}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
  finally:
    - name: report
      retry: {attempts: 5}
      http:
        url: ${{ params.audit }}
        body: {outcome: "${{ execution.outcome }}", files: "${{ steps.export.output }}"}
