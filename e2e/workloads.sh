# shellcheck shell=bash disable=SC2154 # cluster.sh sets the variables
# Sourced by e2e/run: those of examples/workloads that have pods.

# apply_workload NAME [SED-SCRIPT]
apply_workload() {
  sed -E "s|busybox:1.37|$busybox|; s|minio.data.svc|$stores_host|; s#http://(warehouse|audit).*#$endpoint/cgi-bin/note#; ${2:-}" \
    "examples/workloads/$1.yaml" | kubectl --namespace shop apply --filename - >/dev/null
}

# has_runs TEMPLATE COUNT
has_runs() {
  (($(kubectl --namespace shop get executions --selector "redrive.dev/template=$1" --field-selector status.phase=Succeeded --output name | wc -l) >= $2))
}

each_parquet_file_is_loaded_once_through_a_lost_notification_and_a_kill() {
  local name
  s3 landing
  docker exec --interactive "$stores" bash -c 'cat >/tmp/three-rows.parquet' <e2e/three-rows.parquet
  apply_workload parquet
  reaches shop packreconcile/landing phase Synced
  for name in a b lost; do
    s3 "landing/$name.parquet" @/tmp/three-rows.parquet
  done
  kubectl --namespace shop exec endpoint -- wget -qO- --post-data '{"keys": ["a.parquet", "b.parquet"]}' \
    --header "Authorization: Bearer $(kubectl --namespace shop create token webhook --audience redrive)" \
    http://redrive.redrive.svc.cluster.local:8080/v1/namespaces/shop/packreconciles/landing/notify >/dev/null
  eventually notes loaded
  kill_pod "$(leader_pod)" >/dev/null

  eventually has_runs load-file 3
  expect "what was loaded" "$(printf 'loaded s3://landing/%s.parquet 3\n' a b lost)" "$(notes loaded | sort)"
  expect "Jobs" 3 "$(kubectl --namespace shop get jobs --selector redrive.dev/step=load --output name | wc -l)"
}

the_nightly_export_fans_out_and_knows_its_date() {
  local day
  apply_workload nightly-export 's/0 3 \* \* \*/* * * * */'
  eventually has_runs nightly-export 1
  kubectl --namespace shop delete executiontemplate nightly-export >/dev/null
  day=$(kubectl --namespace shop get executions --selector redrive.dev/schedule --output 'jsonpath={.items[0].metadata.annotations.redrive\.dev/scheduledAt}')
  [[ $day == *:00+0[12]:00 ]] || fail "$day is no scheduled time in Berlin"
  day=${day%T*}
  expect "the report" "{\"files\":[\"exports/$day/eu.csv\",\"exports/$day/us.csv\",\"exports/$day/apac.csv\"],\"outcome\":\"Succeeded\"}" "$(notes exports | sed -n 1p)"
}
