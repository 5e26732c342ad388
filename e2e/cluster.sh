# shellcheck shell=bash
# Sourced by e2e/run and e2e/upgrade: the tools, the images, the cluster and the stores, and their removal at exit.

cluster=redrive-e2e-$$
image=redrive:e2e
stores=$cluster-stores
busybox=${BUSYBOX_IMAGE:-busybox:1.37}
state=$(mktemp -d)
export KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/cache KUBERC=off
unset "${!HELM_KUBE@}" HELM_NAMESPACE

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect WHAT EXPECTED ACTUAL
expect() {
  [[ $3 == "$2" ]] || fail "$1: expected '$2', got '$3'"
}

# eventually COMMAND...
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@" >"$state/last" 2>&1; do
    ((SECONDS < deadline)) || fail "waited in vain for: $* ($(cat "$state/last"))"
    sleep 0.2
  done
}

# Downloads those of kind, kubectl and helm that are not on PATH.
fetch_tools() {
  local bin=${REDRIVE_TOOLS:-$PWD/.servers}/e2e arch
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  PATH=$PATH:$bin
  mkdir -p "$bin"
  command -v kind >/dev/null || curl -fsSL -o "$bin/kind" "https://kind.sigs.k8s.io/dl/v0.31.0/kind-linux-$arch"
  command -v kubectl >/dev/null || curl -fsSL -o "$bin/kubectl" "https://dl.k8s.io/release/v1.34.3/bin/linux/$arch/kubectl"
  command -v helm >/dev/null || curl -fsSL "https://get.helm.sh/helm-v4.2.0-linux-$arch.tar.gz" | tar -xz -C "$bin" --strip-components 1 "linux-$arch/helm"
  chmod -R +x "$bin"
}

clean_up() {
  local status=$?
  if ((status != 0)) && [[ -s $KUBECONFIG ]]; then
    rm -rf e2e/logs
    kind export logs --name "$cluster" e2e/logs || true
    rm -rf "$KUBECACHEDIR" # it may be older than the CRDs
    kubectl get redrive,leases,jobs,pods,events --all-namespaces --output yaml >e2e/logs/objects.yaml || true
  fi
  docker rm --force "$stores" >/dev/null 2>&1 || true
  kind delete cluster --quiet --name "$cluster" || true
  rm -rf "$state"
}

# load_image IMAGE
# `kind load docker-image` fails with Docker 29's image store, whose archives list platforms that were never pulled.
# So this saves one platform. Docker's classic store holds only one, and a Docker older than 28 lacks the flag.
load_image() {
  local platform=()
  if [[ $(docker info --format '{{.DriverStatus}}') == *io.containerd.snapshotter* && $(docker save --help) == *--platform* ]]; then
    platform=(--platform "$(docker version --format '{{.Server.Os}}/{{.Server.Arch}}')")
  fi
  docker save "${platform[@]}" --output "$state/image.tar" "$1"
  kind load image-archive --name "$cluster" "$state/image.tar"
  rm "$state/image.tar"
}

# build_image IMAGE FOLDER
build_image() {
  docker build --tag "$1" --file Dockerfile --build-arg "PROFILE=${PROFILE:-release}" \
    ${BUILD_IMAGE:+--build-arg "BUILD_IMAGE=$BUILD_IMAGE"} ${RUNTIME_IMAGE:+--build-arg "RUNTIME_IMAGE=$RUNTIME_IMAGE"} "$2"
}

# run_tests FUNCTION...
run_tests() {
  local test began
  for test; do
    began=$SECONDS
    "$test"
    echo "ok ($((SECONDS - began))s) ${test//_/ }"
  done
}

create_cluster() {
  trap clean_up EXIT
  fetch_tools
  build_image "$image" .
  [[ ${STORES_IMAGE:-} ]] || STORES_IMAGE=$(docker build --quiet - <e2e/stores.Dockerfile)
  kind create cluster --name "$cluster" ${NODE_IMAGE:+--image "$NODE_IMAGE"} --wait 180s
  [[ ${BUSYBOX_IMAGE:-} ]] || docker pull --quiet "$busybox"
  load_image "$image"
  load_image "$busybox"
  kubectl --namespace kube-system rollout status deployment/coredns --timeout 120s

  # Beside the node, where pods can reach them.
  docker run --detach --name "$stores" --network kind --user nobody --entrypoint minio \
    --env MINIO_ROOT_USER=redrive --env MINIO_ROOT_PASSWORD=e2e-secret --env MINIO_UPDATE=off --env MINIO_BROWSER=off --env HOME=/tmp \
    "$STORES_IMAGE" server /tmp/minio >/dev/null
  docker exec "$stores" bash -c 'initdb --pgdata /tmp/postgres --username redrive --pwfile <(echo e2e-secret) --auth scram-sha-256 --encoding UTF8 --no-sync &&
    echo "host all all all scram-sha-256" >>/tmp/postgres/pg_hba.conf' >/dev/null
  postgres start
  # shellcheck disable=SC2034 # for the tests
  stores_host=$(docker inspect --format '{{.NetworkSettings.Networks.kind.IPAddress}}' "$stores")
}

postgres() {
  docker exec "$stores" pg_ctl --pgdata /tmp/postgres --log /tmp/postgres.log --options "-h '*' -k ''" --silent "$1"
}

restricted_namespace() {
  kubectl create namespace "$1" >/dev/null
  kubectl label namespace "$1" pod-security.kubernetes.io/enforce=restricted >/dev/null
}

# The user's own service: /cgi-bin/slow notes its query in /tmp/calls, and answers 10s later. /cgi-bin/note adds
# its body to /tmp/notes.
start_endpoint() {
  kubectl --namespace shop apply --filename - >/dev/null <<EOF
apiVersion: v1
kind: Pod
metadata: {name: endpoint, labels: {app: endpoint}}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: tmp, emptyDir: {}}]
  containers:
    - name: endpoint
      image: $busybox
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: tmp, mountPath: /tmp}]
      readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 1}
      command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www/cgi-bin && cd /tmp/www && echo '{"ok": true}' >ok.json
          printf '#!/bin/sh\\necho "\$QUERY_STRING" >>/tmp/calls; sleep 10; echo; echo done\\n' >cgi-bin/slow
          printf '#!/bin/sh\\necho "\$(head -c "\$CONTENT_LENGTH")" >>/tmp/notes; echo; echo noted\\n' >cgi-bin/note
          chmod +x cgi-bin/* && exec httpd -f -p 8000
---
apiVersion: v1
kind: Service
metadata: {name: endpoint}
spec: {selector: {app: endpoint}, ports: [{port: 80, targetPort: 8000}]}
EOF
  kubectl --namespace shop wait --for condition=Ready pod/endpoint --timeout 120s >/dev/null
  eventually kubectl --namespace shop exec endpoint -- timeout 5 wget -qO- http://endpoint.shop.svc/ok.json
}
