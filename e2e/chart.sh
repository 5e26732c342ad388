# shellcheck shell=bash disable=SC2154 # cluster.sh sets the variables
# Sourced by e2e/run: the chart, failover and upgrades. The tests run in its order, on one cluster.

endpoint=http://endpoint.shop.svc
values=(--set "image.tag=${image#*:}" --wait --timeout 180s)

# create NAMESPACE NAME SPEC
create() {
  printf 'apiVersion: redrive.dev/v1alpha1\nkind: Execution\nmetadata: {name: %s}\nspec: %s\n' "$2" "$3" |
    kubectl --namespace "$1" create --filename - >/dev/null
}

# status NAMESPACE OBJECT FIELD
status() {
  kubectl --namespace "$1" get "$2" --output "jsonpath={.status.$3}"
}

# reaches NAMESPACE OBJECT FIELD [VALUE]
# Without a value, it waits until the field is set.
reaches() {
  kubectl --namespace "$1" wait --for "jsonpath={.status.$3}${4+=$4}" "$2" --timeout 120s >/dev/null && return
  show_work "$1" "$2" >&2 || true
  fail "$2 did not reach $3${4+=$4}"
}

# show_work NAMESPACE OBJECT
# Prints the latest Events, and the state of an object and its pods. They show whether Kubernetes or the operator was behind.
show_work() {
  local name=${2#*/} get=(kubectl --namespace "$1" get --no-headers)
  kubectl --namespace "$1" events --no-headers | tail -n 5
  "${get[@]}" jobs,pods,persistentvolumeclaims --selector "redrive.dev/execution=$name"
  "${get[@]}" "$2" --output custom-columns=:status.phase,:status.reason,:status.message
}

# Starts an Execution in the namespace, and returns once its call has arrived and has 10s to go.
start_slow_call() {
  create "$1" "$2" "{steps: [{name: a, http: {url: '$endpoint/cgi-bin/slow?$2', resend: false}}, {name: b, needs: [a], http: {url: '$endpoint/ok.json'}}]}"
  eventually kubectl --namespace shop exec endpoint -- grep -qx "$2" /tmp/calls
}

lease() {
  kubectl --namespace redrive get lease redrive --output "jsonpath={.spec.$1}"
}

leader_pod() {
  lease holderIdentity | cut -d _ -f 1
}

# can NAMESPACE VERB RESOURCE USER
can() {
  kubectl --namespace "$1" auth can-i "$2" "$3" --as "$4" || true
}

the_chart_installs() {
  restricted_namespace redrive
  restricted_namespace shop
  helm install redrive charts/redrive --namespace redrive "${values[@]}" >/dev/null
  expect "ready replicas" 2 "$(status redrive deployment/redrive readyReplicas)"
  start_endpoint
}

work_succeeds_is_tombstoned_and_resumes_on_a_posted_event() {
  kubectl --namespace shop create secret generic api --from-literal token=t >/dev/null
  echo '{"apiVersion": "redrive.dev/v1alpha1", "kind": "StepPolicy", "metadata": {"name": "api"}, "spec": {"retry": {}, "circuitBreaker": {}}}' |
    kubectl --namespace shop create --filename - >/dev/null
  create shop healthy "{steps: [{name: a, policy: api, http: {url: '$endpoint/ok.json', secretHeaders: {X-Key: {name: api, key: token}}}}]}"
  kubectl --namespace shop apply --filename examples/lost-event.yaml >/dev/null
  reaches shop execution/healthy phase Succeeded
  reaches shop steppolicy/api circuit Closed
  reaches shop execution/order-1042 phase Tombstoned
  kubectl --namespace shop get executions | grep -E '^order-1042 +Tombstoned +1/3 +paid +ChainGap' >/dev/null || fail "the tombstone is not listed"
  eventually sh -c "kubectl --namespace shop events --for execution/order-1042 | grep Tombstoned"

  kubectl --namespace shop create serviceaccount webhook >/dev/null
  kubectl --namespace shop create rolebinding webhook --clusterrole edit --serviceaccount shop:webhook >/dev/null
  eventually kubectl --namespace shop exec endpoint -- timeout 10 wget -qO- --post-data '{"id": "e2", "type": "payment.authorised"}' \
    --header "Authorization: Bearer $(kubectl --namespace shop create token webhook --audience redrive)" \
    http://redrive.redrive.svc.cluster.local:8080/v1/namespaces/shop/executions/order-1042/events
  reaches shop execution/order-1042 phase Succeeded
}

the_built_in_roles_cover_our_kinds() {
  local role answers=()
  for role in view edit admin; do
    kubectl --namespace shop create rolebinding "$role" --clusterrole "$role" --user "$role" >/dev/null
    answers+=("$(can shop list executions "$role")/$(can shop create packreconciles "$role")")
  done
  expect "who may list, and create" "yes/no yes/yes yes/yes" "${answers[*]}"
}

# hands_over NAME LIMIT-IN-MS COMMAND: the command is given the leader's pod, and prints when it stopped it.
hands_over() {
  local old budget stopped took
  kubectl --namespace redrive rollout status deployment/redrive --timeout 120s >/dev/null
  # After its first no-op, the wait is made long enough to outlast the test.
  create shop "$1" "{backoff: {pollInterval: 2s}, giveUp: {maxStall: 0}, steps: [{name: a, event: {type: go}}]}"
  kubectl --namespace shop wait --for 'jsonpath={.status.budget.nextPollAt}' "execution/$1" --timeout 60s >/dev/null
  kubectl --namespace shop patch "execution/$1" --type merge --patch '{"spec": {"backoff": {"pollInterval": "1h"}}}' >/dev/null
  eventually has_long_wait "$1"
  old=$(leader_pod) budget=$(status shop "execution/$1" budget)

  stopped=$("$3" "$old")
  eventually is_led_by_another_than "$old"
  took=$(($(date --date "$(lease acquireTime)" +%s%3N) - stopped))
  echo "   the other replica led after $took ms"
  ((took <= $2)) || fail "that is more than $2 ms"
  # A real event makes the new leader answer for this Execution.
  kubectl --namespace shop annotate "execution/$1" redrive.dev/requestedAt=now >/dev/null
  reaches shop "execution/$1" lastHandledRequestedAt now
  expect "the budget" "$budget" "$(status shop "execution/$1" budget)"
}

has_long_wait() {
  (($(date --date "$(status shop "execution/$1" budget.nextPollAt)" +%s) > EPOCHSECONDS + 3000))
}

is_led_by_another_than() {
  local now
  now=$(leader_pod) && [[ $now && $now != "$1" ]]
}

delete_pod() {
  kubectl --namespace redrive delete pod "$1" --wait=false >/dev/null
  date +%s%3N
}

# Deleting a pod always sends SIGTERM first, so its process is killed on the node, by its id.
kill_pod() {
  local pid
  pid=$(docker exec "$cluster-control-plane" sh -c "grep -lzsx HOSTNAME=$1 /proc/[0-9]*/environ" | cut -d / -f 3) || true
  docker exec "$cluster-control-plane" sh -c "kill -KILL $pid"
  delete_pod "$1"
}

a_clean_stop_hands_over_within_2s_and_keeps_the_budget() {
  hands_over stopped 2000 delete_pod
}

a_kill_hands_over_within_20s_and_keeps_the_budget() {
  hands_over killed 20000 kill_pod
}

s3() {
  docker exec "$stores" curl -sS --fail --request PUT --aws-sigv4 aws:amz:us-east-1:s3 --user redrive:e2e-secret --data-binary "${2:-}" "http://127.0.0.1:9000/$1"
}

a_catalog_recovers_from_an_outage() {
  local url=postgres://redrive:e2e-secret@$stores_host/postgres
  eventually s3 captures
  s3 captures/v1/monday.csv a
  kubectl --namespace shop create secret generic s3 --from-literal AWS_ACCESS_KEY_ID=redrive --from-literal AWS_SECRET_ACCESS_KEY=e2e-secret >/dev/null
  kubectl --namespace shop create secret generic catalog --from-literal "url=$url" >/dev/null
  sed "s/minio.data.svc/$stores_host/" examples/packs/captures.yaml | kubectl --namespace shop apply --filename - >/dev/null
  reaches shop packreconcile/captures packs 1

  postgres stop
  s3 captures/v1/tuesday.csv b
  kubectl --namespace shop annotate packreconcile/captures redrive.dev/requestedAt=now >/dev/null
  reaches shop packreconcile/captures reason CatalogFailed
  postgres start
  reaches shop packreconcile/captures packs 2
  expect "the catalog" v1/monday.csv,v1/tuesday.csv "$(docker exec "$stores" psql "$url" -Atc "SELECT string_agg(key, ',' ORDER BY key) FROM packs")"
}

an_upgrade_changes_the_crd_and_loses_no_work() {
  local old number
  cp -R charts/redrive "$state/next"
  sed -i 's/^\( *\)observedGeneration:$/\1later: {type: string}\n&/' "$state/next/files/crds.yaml"
  old=$(leader_pod)
  create shop sleeper "{steps: [{name: a, sleep: 15s}]}"
  # These calls may not be sent again, so each succeeds only if the operator that made it records it.
  start_slow_call shop upgrade-0
  helm upgrade redrive "$state/next" --namespace redrive "${values[@]}" --set pollRate=21 >/dev/null &
  for number in 1 2 3 4 5; do
    sleep 2
    create shop "upgrade-$number" "{steps: [{name: a, http: {url: '$endpoint/cgi-bin/slow?upgrade-$number', resend: false}}]}"
  done
  wait $!
  for number in 0 1 2 3 4 5; do
    reaches shop "execution/upgrade-$number" phase Succeeded
  done
  reaches shop execution/sleeper phase Succeeded
  expect "calls" 6 "$(kubectl --namespace shop exec endpoint -- grep -c upgrade /tmp/calls)"
  eventually is_led_by_another_than "$old"
  expect "the new field" string "$(kubectl get crd executions.redrive.dev --output 'jsonpath={..status.properties.later.type}')"
}

# deliver NAME: posts to the Webhook of this name, and prints the answer.
deliver() {
  kubectl --namespace shop exec endpoint -- timeout 10 wget -qO- --post-data '{"order": 7}' --header "Authorization: Bearer e2e-token" \
    "http://redrive.redrive.svc.cluster.local:8080/v1/namespaces/shop/webhooks/$1"
}

an_upgrade_adds_the_webhook_crd_and_a_delivery_starts_one_run() {
  # First back to a chart that has no such CRD, as 0.1.0 had none. Its pods start without it.
  cp -R charts/redrive "$state/earlier"
  awk -v RS='---\n' 'NF && !/name: webhooks.redrive.dev/ {printf "---\n%s", $0}' crds/redrive.yaml >"$state/earlier/files/crds.yaml"
  kubectl delete crd webhooks.redrive.dev >/dev/null
  helm upgrade redrive "$state/earlier" --namespace redrive "${values[@]}" --set pollRate=22 >/dev/null
  expect "the CRD before the upgrade" "" "$(kubectl get crd webhooks.redrive.dev --ignore-not-found --output name)"
  create shop without-webhooks "{steps: [{name: a, sleep: '0'}]}"
  reaches shop execution/without-webhooks phase Succeeded

  helm upgrade redrive charts/redrive --namespace redrive "${values[@]}" >/dev/null
  kubectl wait --for condition=Established crd/webhooks.redrive.dev --timeout 60s >/dev/null
  kubectl --namespace shop create secret generic sender --from-literal secret=e2e-token >/dev/null
  kubectl --namespace shop create --filename - >/dev/null <<'YAML'
{apiVersion: redrive.dev/v1alpha1, kind: ExecutionTemplate, metadata: {name: delivered}, spec: {steps: [{name: a, sleep: "0"}]}}
---
apiVersion: redrive.dev/v1alpha1
kind: Webhook
metadata: {name: orders}
spec:
  verify: {scheme: Token, secretRef: {name: sender}}
  rules: [{start: {template: delivered}}]
YAML
  kubectl --namespace shop wait --for condition=Ready webhook/orders --timeout 120s >/dev/null
  eventually deliver orders
  eventually deliver orders
  eventually has_runs delivered 1
  expect "runs" 1 "$(kubectl --namespace shop get executions --selector redrive.dev/webhook=orders --output name | wc -l)"
  expect "who may list Webhooks" yes "$(can shop list webhooks.redrive.dev view)"
}

deleting_a_namespace_with_work_in_flight_does_not_hang() {
  restricted_namespace doomed
  start_slow_call doomed doomed
  kubectl delete namespace doomed --timeout 60s >/dev/null
}

an_uninstall_with_work_in_flight_does_not_hang_and_keeps_the_objects() {
  start_slow_call shop left-behind
  helm uninstall redrive --namespace redrive --wait --timeout 90s >/dev/null
  kubectl --namespace redrive wait --for delete pod --selector app.kubernetes.io/name=redrive --timeout 60s >/dev/null
  expect "an old Execution" Succeeded "$(status shop execution/healthy phase)"
  kubectl --namespace shop delete execution/left-behind --timeout 10s >/dev/null
}

a_release_for_one_namespace_works_there_and_reads_nothing_in_another() {
  local operator=system:serviceaccount:team:team-redrive resource verb
  restricted_namespace team
  helm install team charts/redrive --namespace team "${values[@]}" --set 'namespaces={team},crds.install=false' >/dev/null
  create shop unserved "{steps: [{name: a, sleep: 0}]}"
  create team served "{steps: [{name: a, http: {url: '$endpoint/ok.json'}}]}"
  reaches team execution/served phase Succeeded
  expect "an Execution elsewhere" "" "$(status shop execution/unserved phase)"
  for resource in executions executiontemplates packreconciles steppolicies webhooks secrets leases jobs pods events; do
    for verb in get list watch; do
      expect "$verb $resource elsewhere" no "$(can shop "$verb" "$resource" "$operator")"
    done
  done
  expect "Secrets at home: get/list" yes/no "$(can team get secrets "$operator")/$(can team list secrets "$operator")"
}
