# shellcheck shell=bash disable=SC2154 # cluster.sh and chart.sh set the variables
# Sourced by e2e/run: the history and the console, as the chart installs them.

# as USER COMMAND...: runs the image's command line on the node's network, with the kubeconfig of admin or of a token.
as() {
  local config
  config=$(kind get kubeconfig --internal --name "$cluster")
  [[ $1 == admin ]] || config=$(sed "/client-key-data/d; s/client-certificate-data: .*/token: $1/" <<<"$config")
  docker run --rm --interactive --network kind "$image" --kubeconfig /dev/stdin --namespace shop "${@:2}" <<<"$config"
}

# page TOKEN PATH
page() {
  kubectl --namespace shop exec endpoint -- timeout 20 wget -qO- --header "Authorization: Bearer $1" \
    "http://redrive-console.redrive.svc.cluster.local:8765$2"
}

is_gone() {
  [[ -z $(kubectl --namespace shop get "$1" --ignore-not-found --output name) ]]
}

shows() {
  page "$1" "$2" | grep -F "$3" >/dev/null
}

a_deleted_run_is_found_by_the_command_line_and_the_console_with_each_users_own_rights() {
  local viewer stranger
  kubectl --namespace redrive create secret generic history --from-literal "url=postgres://redrive:e2e-secret@$stores_host/postgres" >/dev/null
  helm upgrade redrive charts/redrive --namespace redrive "${values[@]}" --set history.secretName=history \
    --set console.enabled=true,console.publicUrl=http://redrive-console.redrive.svc.cluster.local:8765 >/dev/null
  create shop short-lived "{params: {order: 17}, ttl: {succeeded: '0'}, steps: [{name: a, sleep: '0'}]}"
  eventually is_gone execution/short-lived

  kubectl --namespace shop create serviceaccount viewer >/dev/null
  kubectl --namespace shop create rolebinding viewer --clusterrole view --serviceaccount shop:viewer >/dev/null
  viewer=$(kubectl --namespace shop create token viewer) stranger=$(kubectl --namespace shop create token default)
  # kind's administrator has a certificate, and no token.
  eventually as admin why short-lived
  expect "a viewer's search" 1 "$(as "$viewer" history --param order=17 | grep -c '^short-lived ')"
  expect "a stranger's search" 1 "$(as "$stranger" history 2>&1 | grep -c 'may not list Executions')"

  eventually shows "$viewer" "/runs?namespace=shop&search=order=17" short-lived
  expect "a stranger's page" 1 "$(page "$stranger" "/runs?namespace=shop" 2>&1 | grep -c 403)"
  expect "the console's own rights" no "$(can shop list executions system:serviceaccount:redrive:redrive-console)"
}
