# shellcheck shell=bash
# Sourced by the scripts beside it: installs pinned servers, and runs them on loopback until the script exits.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${REDRIVE_TOOLS:-$root/.servers}
pids=()

die() {
  echo "error: $*" >&2
  exit 1
}

# provide INSTALLER NAME PACKAGE...: has INSTALLER make the folder NAME anew, unless it holds just these packages.
provide() {
  local installer=$1 prefix=$tools/$2
  shift 2
  [[ $(cat "$prefix/.installed" 2>/dev/null) == "$*" ]] && return
  echo "Installing $* into $prefix" >&2
  "$installer" "$prefix" "$@" >&2
  echo "$*" >"$prefix/.installed"
}

from_conda_forge() {
  command -v micromamba >/dev/null || die "micromamba is needed to install ${*:2}"
  rm -rf "$1"
  micromamba create --yes --quiet --no-rc --channel conda-forge --prefix "$@"
}

from_pip() {
  python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# install NAME PACKAGE...: puts conda-forge's packages into a folder of their own, and on PATH.
install() {
  provide from_conda_forge "$@"
  PATH=$tools/$1/bin:$PATH
}

# install_python NAME PACKAGE...: makes a Python environment with these packages, in a folder of its own.
install_python() {
  provide from_pip "$@"
}

# unpack PACKAGE CURE: unpacks a Debian package, with what it needs and this machine lacks, into a folder of its own.
unpack() {
  local prefix=$tools/$1 packages
  [[ -e $prefix/.installed ]] && return
  mapfile -t packages < <(apt-get install --simulate --reinstall --no-install-recommends "$1" 2>/dev/null | sed -n 's/^Inst \([^ ]*\).*/\1/p')
  ((${#packages[@]})) || die "apt does not offer $1; $2"
  echo "Unpacking $1 into $prefix" >&2
  rm -rf "$prefix" && mkdir -p "$prefix"
  (cd "$prefix" && apt-get -qq download "${packages[@]}" 2>/dev/null && for deb in ./*.deb; do dpkg -x "$deb" . && rm "$deb"; done)
  touch "$prefix/.installed"
}

# conda-forge's Prometheus comes without it.
find_promtool() {
  command -v promtool >/dev/null && return
  unpack prometheus "put promtool on PATH"
  PATH=$PATH:$tools/prometheus/usr/bin
}

# Makes the folder $state, and arranges for it and for all that `start` starts to go at exit.
begin() {
  state=$(mktemp -d "${TMPDIR:-/tmp}/redrive.XXXXXX")
  trap finish EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
}

finish() {
  # Their data is deleted next, so none of them needs a clean stop.
  for pid in "${pids[@]}"; do
    kill -KILL -- "-$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$state"
}

# start NAME COMMAND...: runs it in the background, in a process group of its own, logging to $state/NAME.log.
start() {
  local name=$1
  shift
  set -m
  "$@" </dev/null >>"$state/$name.log" 2>&1 &
  set +m
  pids+=($!)
}

# await NAME COMMAND...: waits until the command succeeds, for as long as the last server started is alive.
await() {
  local name=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || ! kill -0 "${pids[-1]}" 2>/dev/null; then
      tail -n 20 "$state/$name.log" >&2
      die "$name did not start"
    fi
    sleep 0.2
  done
}

# Prints a port that nothing uses, below the range from which the kernel hands them out.
free_port() {
  local port
  while port=$((20000 + SRANDOM % 12000)); do
    if ! grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp /proc/net/tcp6 && mkdir "$state/port-$port" 2>/dev/null; then
      echo "$port"
      return
    fi
  done
}

random_word() {
  od -An -N16 -tx1 /dev/urandom | tr -d ' \n'
}

# start_kube [WRAPPER...]: starts etcd and kube-apiserver, and points KUBECONFIG and kubectl's cache at $state. Sets $etcd_url.
# shellcheck disable=SC2120
start_kube() {
  install kube etcd=3.4.16 kubernetes-server=1.34.3 kubernetes-client=1.34.3 'openssl=3.*' 'curl=8.*'
  local peer port token
  etcd_url=http://127.0.0.1:$(free_port) peer=http://127.0.0.1:$(free_port) port=$(free_port) token=$(random_word)
  start etcd etcd --data-dir "$state/etcd" --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"

  openssl genrsa -out "$state/accounts.key" 2048 2>/dev/null
  echo "$token,admin,admin,system:masters" >"$state/tokens.csv"
  start kube-apiserver "$@" kube-apiserver --etcd-servers "$etcd_url" --cert-dir "$state/certs" --secure-port "$port" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$state/accounts.key" \
    --service-account-signing-key-file "$state/accounts.key" --token-auth-file "$state/tokens.csv" \
    --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/24

  export KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/kubectl-cache KUBERC=off NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
  unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy
  cat >"$KUBECONFIG" <<EOF
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$port", certificate-authority: "$state/certs/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin}}]
current-context: local
EOF
  export REDRIVE_TEST_KUBECONFIG=$KUBECONFIG
  await kube-apiserver kubectl get namespace default
  await kube-apiserver kubectl get --raw /readyz
}

install_crds() {
  kubectl apply --server-side --filename "$root/crds" >/dev/null
  await kube-apiserver kubectl wait --for condition=Established --filename "$root/crds"
}

# Prints the path of its binary. REDRIVE_BINARY names one that is built already.
build_operator() {
  [[ ${REDRIVE_BINARY:-} ]] && echo "$REDRIVE_BINARY" && return
  (cd "$root" && cargo build --locked --bin redrive --message-format json-render-diagnostics) |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# start_operator [FLAG...]: builds the operator, and starts it against the cluster of start_kube. Sets $events_url and $metrics_url.
# shellcheck disable=SC2120
start_operator() {
  local binary listen metrics
  binary=$(build_operator)
  PATH=$(dirname "$binary"):$PATH
  listen=127.0.0.1:$(free_port) metrics=127.0.0.1:$(free_port)
  start operator redrive operator --listen "$listen" --metrics-listen "$metrics" --public-url "http://$listen" \
    --allow-egress 127.0.0.0/8 "$@"
  # shellcheck disable=SC2034 # for the script that sources this file
  events_url=http://$listen metrics_url=http://$metrics
  await operator curl --fail "$metrics_url/readyz"
}
