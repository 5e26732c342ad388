# Runs one Job for each Parquet file that lands in a bucket. It needs the Secrets "s3" and "catalog".
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: load-file
spec:
  params:
    warehouse: http://warehouse.data.svc/load
  steps:
    - name: load
      timeout: 30m
      retry: {attempts: 3, initialDelay: 10s}
      job:
        container:
          # Your loader goes here. This one only hands the file's name on.
          image: busybox:1.37
          command: [sh, -c, 'wget -qO /dev/termination-log --post-data "loaded $FILE $ROWS" "$WAREHOUSE"']
          env:
            - {name: FILE, value: "s3://${{ params.pack.bucket }}/${{ params.pack.key }}"}
            - {name: ROWS, value: "${{ params.pack.records }}"}
            - {name: WAREHOUSE, value: "${{ params.warehouse }}"}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: redrive.dev/v1alpha1
kind: PackReconcile
metadata:
  name: landing
spec:
  source:
    bucket: landing
    endpoint: http://minio.data.svc:9000
    secretRef: {name: s3}
  format: Parquet
  catalog:
    postgres: {secretRef: {name: catalog}, table: landing}
  trigger: {template: load-file, maxActive: 4}
