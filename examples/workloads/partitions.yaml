# Loads Spark's output, such as events/dt=2026-03-01/part-0.parquet, into ClickHouse a day at a time, with no pod. A day
# waits for its own _SUCCESS, so each is written to its own path and not with partitionBy. A day that is written again
# replaces what was loaded before.
#
# It needs the Secrets "s3" and "warehouse", and this in a ClickHouse that has the table function s3:
#
#   CREATE NAMED COLLECTION lake AS url = 'http://minio.data.svc:9000/lake/', access_key_id = 'reader', secret_access_key = 'change-me';
#   CREATE TABLE events (dt Date, file String, n Int64) ENGINE = MergeTree PARTITION BY dt ORDER BY n;
#   CREATE TABLE events_staging AS events;
#
# This shows what is not loaded, and why:
#
#   SELECT key, state, reason, execution, message FROM lake_unloaded WHERE reason != 'WorkFile' ORDER BY key;
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: load-day
spec:
  paramsSchema:
    required: [directory, packs]
    properties:
      directory: {type: string, pattern: "/dt=[0-9]{4}-[0-9]{2}-[0-9]{2}/$"}
  steps:
    - name: clear
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: ALTER TABLE events_staging DROP PARTITION $1
        args: ["${{ params.directory.find('[0-9-]{10}') }}"]
    - name: stage
      needs: [clear]
      forEach: {items: params.packs, parallelism: 4}
      timeout: 30m
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: INSERT INTO events_staging SELECT $1, $2, n FROM s3(lake, filename = $2, format = 'Parquet')
        args: ["${{ item.partition.dt }}", "${{ item.key }}"]
    # A crash can repeat an INSERT, and a file can change while it is read. Neither must reach the readers.
    - name: count
      needs: [stage]
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: SELECT count() AS staged FROM events_staging WHERE dt = $1
        args: ["${{ params.directory.find('[0-9-]{10}') }}"]
        output: result.rows[0].staged
      failIf: output != params.packs.map(pack, pack.records).sum()
    - name: replace
      needs: [count]
      # The files of a day that was emptied are taken out by unload-file.
      when: size(params.packs) > 0
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: ALTER TABLE events REPLACE PARTITION $1 FROM events_staging
        args: ["${{ params.directory.find('[0-9-]{10}') }}"]
  finally:
    - name: tidy
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: ALTER TABLE events_staging DROP PARTITION $1
        args: ["${{ params.directory.find('[0-9-]{10}') }}"]
---
apiVersion: redrive.dev/v1alpha1
kind: ExecutionTemplate
metadata:
  name: unload-file
spec:
  paramsSchema: {required: [pack]}
  steps:
    - name: delete
      timeout: 30m
      sql:
        clickhouse: {secretRef: {name: warehouse}}
        query: ALTER TABLE events DELETE WHERE dt = $1 AND file = $2 SETTINGS mutations_sync = 1
        args: ["${{ params.pack.partition.dt }}", "${{ params.pack.key }}"]
---
apiVersion: redrive.dev/v1alpha1
kind: PackReconcile
metadata:
  name: lake
spec:
  source:
    bucket: lake
    prefix: events/
    include: ["dt=*/*.parquet"]
    endpoint: http://minio.data.svc:9000
    secretRef: {name: s3}
  format: Parquet
  catalog:
    clickhouse: {secretRef: {name: warehouse}, table: lake}
  trigger: {template: load-day, marker: _SUCCESS, onDelete: unload-file, order: OldestFirst, maxActive: 4}
