# Keeps the table "packs" complete against the CSV files of a bucket. It needs the Secrets "s3" and "catalog".
apiVersion: redrive.dev/v1alpha1
kind: PackReconcile
metadata:
  name: captures
spec:
  source:
    bucket: captures
    prefix: v1/
    suffix: .csv
    endpoint: http://minio.data.svc:9000
    secretRef: {name: s3}
  format: Opaque
  catalog:
    postgres: {secretRef: {name: catalog}}
