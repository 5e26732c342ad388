# shellcheck shell=bash disable=SC2154,SC2016 # cluster.sh sets the variables, and the scripts in quotes are for the pods
# Sourced by e2e/run: the job step, with real pods.

restricted='securityContext: {runAsNonRoot: true, runAsUser: 65534, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}'
impatient='backoff: {pollInterval: 1s, maxBackoff: 1s}, giveUp: {maxNoops: 3}'

# container SCRIPT [FIELDS] [IMAGE]
container() {
  printf "{name: main, image: '%s', command: [sh, -c, '%s'], %s, %s}" "${3:-$busybox}" "$1" "$restricted" "${2:-}"
}

# run_job NAME CONTAINER [FIELDS-OF-THE-STEP] [FIELDS-OF-THE-SPEC]
run_job() {
  create shop "$1" "{steps: [{name: a, job: {container: $2}, ${3:-}}], ${4:-}}"
}

# says EXECUTION WORDS
says() {
  local message
  message=$(status shop "execution/$1" message)
  [[ $message == *"$2"* ]] || fail "$1 says '$message', and not '$2'"
}

# count KIND EXECUTION
count() {
  kubectl --namespace shop get "$1" --selector "redrive.dev/execution=$2" --output name | wc -l
}

notes() {
  kubectl --namespace shop exec endpoint -- grep "$1" /tmp/notes
}

has_run() {
  reaches shop "execution/$1" 'steps[0].podStartedAt'
}

a_job_gets_event_data_as_text_through_a_callback_and_gives_its_output() {
  local echo url
  echo=$(container 'printf "%s|%s" "$TEXT" "$0" >/dev/termination-log' \
    'args: ["${{ steps.got.output.data }}"], env: [{name: X, value: expanded}, {name: TEXT, value: "${{ steps.got.output.data }}"}]')
  create shop text "{steps: [{name: ask, http: {url: '$endpoint/cgi-bin/note', body: \"\${{ callbackUrl('text') }}\"}},
    {name: got, event: {type: text}}, {name: echo, needs: [got], job: {container: $echo}}]}"
  eventually notes /callbacks/
  url=$(notes /callbacks/)
  kubectl --namespace shop exec endpoint -- wget -qO- --post-data '"$(X) $$ \"a\" '\''b'\'' ${{ 1 }}"' "$url" >/dev/null
  reaches shop execution/text phase Succeeded
  local text='$(X) $$ "a" '\''b'\'' ${{ 1 }}'
  expect "the output" "$text|$text" "$(status shop execution/text 'steps[2].output')"
}

the_longest_names_give_a_valid_job() {
  local name
  name=$(printf 'long.%.0s' {1..50})end
  create shop "$name" "{steps: [{name: $(printf 's%.0s' {1..63}), job: {container: $(container 'echo "{\"rows\": 3}" >/dev/termination-log')}}]}"
  reaches shop "execution/$name" phase Succeeded
  expect "the output" 3 "$(status shop "execution/$name" 'steps[0].output.rows')"
}

a_failure_names_the_exit_code_or_the_oom_kill() {
  run_job exits "$(container 'echo no input >/dev/termination-log; exit 3')" 'retry: {attempts: 2}'
  run_job bloats "$(container 'sleep 2; exec tail /dev/zero' 'resources: {limits: {memory: 32Mi}}')"
  reaches shop execution/exits phase Failed
  says exits 'exited with code 3: no input'
  expect "Jobs" 2 "$(count jobs exits)"
  reaches shop execution/bloats phase Failed
  says bloats 'code 137 (OOMKilled)'
}

a_job_may_take_longer_than_the_60s_that_a_call_has() {
  run_job long "$(container 'sleep 65; echo done >/dev/termination-log')" '' "$impatient"
  reaches shop execution/long phase Succeeded
  expect "the output, and attempts" done/1 "$(status shop execution/long 'steps[0].output')/$(status shop execution/long 'steps[0].attempts')"
}

a_timeout_and_a_cancel_stop_the_pod() {
  local waits
  waits=$(container 'trap exit TERM; sleep 999 & wait')
  run_job slow "$waits" 'timeout: 5s'
  run_job cancelled "$waits" '' "finally: [{name: b, job: {container: $(container 'echo tidied >/dev/termination-log')}}]"
  has_run cancelled
  kubectl --namespace shop patch execution/cancelled --type merge --patch '{"spec": {"cancel": true}}' >/dev/null
  reaches shop execution/cancelled phase Cancelled
  expect "finally" tidied "$(status shop execution/cancelled 'steps[1].output')"
  reaches shop execution/slow phase Failed
  says slow 'did not end in 5s'
  expect "running pods" "" "$(kubectl --namespace shop get pods --selector redrive.dev/step=a --field-selector status.phase=Running --output name)"
}

a_running_pod_is_not_given_up_on_and_its_job_is_adopted_and_never_run_again() {
  create shop steady "{$impatient, steps: [{name: a, job: {container: $(container "wget -qO- --post-data steady $endpoint/cgi-bin/note; sleep 10")}},
    {name: b, event: {type: go}}]}"
  has_run steady
  # The status that a crash would have left just after the Job was created.
  kubectl --namespace shop patch execution/steady --subresource status --type json --patch '[
    {"op": "remove", "path": "/status/steps/0/job/createdAt"},
    {"op": "add", "path": "/status/steps/0/call", "value": {"sentAt": "2020-01-01T00:00:00Z"}}]' >/dev/null
  reaches shop execution/steady 'steps[0].phase' Succeeded
  expect "give-ups while the pod ran, and Jobs" 0/1 "$(status shop execution/steady budget.giveUps)/$(count jobs steady)"

  kubectl --namespace shop delete jobs --selector redrive.dev/execution=steady >/dev/null
  kubectl --namespace shop patch execution/steady --type merge --patch '{"spec": {"events": [{"id": "1", "type": "go"}]}}' >/dev/null
  reaches shop execution/steady phase Succeeded
  expect "runs, and Jobs" steady/0 "$(notes steady)/$(count jobs steady)"
}

# rests EXECUTION SECONDS
rests() {
  local version=(kubectl --namespace shop get "execution/$1" --output 'jsonpath={.metadata.resourceVersion}') before
  before=$("${version[@]}")
  sleep "$2"
  expect "the version of the tombstone" "$before" "$("${version[@]}")"
}

a_missing_image_is_tombstoned_and_resumes_when_it_is_loaded() {
  # MinIO is no registry, so each pull fails.
  local late=$stores_host:9000/late:1
  run_job late "$(container true '' "$late")" '' "$impatient"
  reaches shop execution/late phase Tombstoned
  kubectl --namespace shop get executions | grep -E '^late +Tombstoned +0/1 +a +ImagePullBackOff' >/dev/null || fail "the cause is not listed"
  # Long enough for the kubelet to flap between ErrImagePull and ImagePullBackOff.
  rests late 30
  docker tag "$busybox" "$late"
  load_image "$late"
  docker image rm "$late" >/dev/null
  reaches shop execution/late phase Succeeded
  expect "attempts, and give-ups" 1/1 "$(status shop execution/late 'steps[0].attempts')/$(status shop execution/late budget.giveUps)"
}

has_restarted() {
  (($(kubectl --namespace shop get pods --selector redrive.dev/execution=crashes --output 'jsonpath={..restartCount}') >= $1))
}

a_crashing_pod_neither_refills_the_budget_nor_lifts_the_tombstone() {
  create shop crashes "{$impatient, steps: [{name: a, job: {jobSpec: {backoffLimit: 99,
    template: {spec: {restartPolicy: OnFailure, containers: [$(container 'sleep 2; exit 7')]}}}}}]}"
  reaches shop execution/crashes phase Tombstoned
  says crashes 'exited with code 7'
  rests crashes 30
  has_restarted 2 || fail "the pod did not crash again"
  kubectl --namespace shop delete execution/crashes >/dev/null
  kubectl --namespace shop wait --for delete pods --selector redrive.dev/execution=crashes --timeout 60s >/dev/null
}

a_quota_blocks_a_job_or_its_pod_until_it_is_raised() {
  local counted
  restricted_namespace tight
  for counted in jobs.batch pods; do
    kubectl --namespace tight create quota none --hard "count/$counted=0" >/dev/null
    kubectl --namespace tight wait --for 'jsonpath={.status.used}' quota/none --timeout 60s >/dev/null
    create tight "$counted" "{backoff: {pollInterval: 1s, maxBackoff: 1s}, steps: [{name: a, job: {container: $(container true)}}]}"
    reaches tight "execution/$counted" reason Forbidden
    [[ $(status tight "execution/$counted" message) == *"exceeded quota"* ]] || fail "the quota is not named"
    kubectl --namespace tight patch quota none --patch "{\"spec\": {\"hard\": {\"count/$counted\": 9}}}" >/dev/null
    reaches tight "execution/$counted" phase Succeeded
    kubectl --namespace tight delete quota none >/dev/null
  done
}

# The command line, from the operator's own image and with the administrator's rights.
redrive() {
  kind get kubeconfig --internal --name "$cluster" >"$state/internal"
  docker run --rm --network kind --user "$(id -u)" --volume "$state/internal:/kubeconfig:ro" "$image" --kubeconfig /kubeconfig "$@"
}

# containerd can lose the end of a burst that a container prints just before it exits, so those that print much wait.
a_printed_result_is_the_output_and_a_failure_shows_its_last_lines() {
  create shop prints "{steps: [
    {name: a, job: {output: stdout, container: $(container 'printf "{\n\"rows\": 3}"')}},
    {name: b, job: {output: lastLine, container: $(container 'seq 8000; printf "%030000dx\n\n" 0; sleep 3')}},
    {name: c, job: {output: stdout, container: $(container 'seq 8000; sleep 3')}}]}"
  run_job complains "$(container 'seq 1000; echo no such table; sleep 3; exit 4')"
  reaches shop execution/prints phase Succeeded
  expect "the output" 3 "$(status shop execution/prints 'steps[0].output.rows')"
  expect "the length of the last line" 30001 "$(status shop execution/prints 'steps[1].output' | wc -c)"
  [[ $(status shop execution/prints 'steps[2].omitted') == *"over 32 KiB"* ]] || fail "a long log was taken for a result"
  reaches shop execution/complains phase Failed
  says complains '999 | 1000 | no such table'
}

logs_are_followed_through_attempts_and_each_line_comes_once() {
  run_job talks "$(container 'for n in 1 2 3 4; do echo line $n; sleep 0.7; done; printf end; exit 1')" 'retry: {attempts: 2}'
  local expected
  expected=$(printf '[a] %s\n' 'line '{1..4} end && printf '[a #2] %s\n' 'line '{1..4} end)
  expect "the followed log" "$expected" "$(redrive logs talks --namespace shop --follow)"
  expect "the finished log" "$expected" "$(redrive logs talks --namespace shop --step a)"
}

has_no_volume() {
  [[ -z $(kubectl get persistentvolumeclaims,persistentvolumes --all-namespaces --output name) ]]
}

# remind_scheduler EXECUTION
# Before Kubernetes 1.35, a busy scheduler can miss that a claim has been bound, and then leaves its pod pending for five
# minutes. Any change to the claim makes it look again. The operator does not watch claims, so this cannot hide a stall of its own.
remind_scheduler() {
  local claim=(--namespace files persistentvolumeclaims --selector "redrive.dev/execution=$1")
  eventually kubectl wait "${claim[@]}" --for 'jsonpath={.status.phase}=Bound'
  kubectl annotate "${claim[@]}" example.com/bound=true >/dev/null
}

# Its pods run as root, since not every storage class lets others write.
a_workspace_keeps_its_files_through_a_retry_and_is_deleted_afterwards() {
  local name shell="image: '$busybox', command: [sh, -c], env: [{name: FILE, value: '\${{ params.file }}'}]"
  kubectl create namespace files >/dev/null
  for name in first abandoned; do
    create files "$name" "{params: {file: missing}, workspace: {size: 10Mi}, steps: [
      {name: write, job: {container: {$shell, args: ['echo kept >/workspace/note']}}},
      {name: read, needs: [write], job: {output: stdout, container: {$shell, args: ['cat /workspace/\$FILE']}}}]}"
  done
  remind_scheduler first
  remind_scheduler abandoned
  reaches files execution/first phase Failed
  reaches files execution/abandoned phase Failed
  create files second '{resumeFrom: {name: first}, params: {file: note}, finally: [{name: hold, event: {type: go}}]}'
  reaches files execution/second 'steps[1].output' kept

  kubectl --namespace files delete executions first abandoned >/dev/null
  kubectl --namespace files wait --for delete persistentvolumeclaims --selector redrive.dev/execution=abandoned --timeout 60s >/dev/null
  local claim=(kubectl --namespace files get persistentvolumeclaims --output 'jsonpath={.items[*].status.phase}{..deletionTimestamp}')
  expect "the claim of the retry, without its source" Bound "$("${claim[@]}")"
  kubectl --namespace files patch execution/second --type merge --patch '{"spec": {"events": [{"id": "1", "type": "go"}]}}' >/dev/null
  eventually has_no_volume
  expect "the log, without the volume" "[read] kept" "$(redrive logs second --namespace files --step read)"

  create files classless "{workspace: {size: 10Mi, storageClassName: none}, steps: [{name: a, job: {container: {image: '$busybox'}}}]}"
  reaches files execution/classless reason Unschedulable
  kubectl delete namespace files --wait=false >/dev/null
}
