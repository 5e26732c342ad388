# shellcheck shell=bash disable=SC2154,SC2034 # lib.sh sets $state and $tools; the sourcing script reads what is set here
# Sourced after lib.sh: the object stores and the databases.

# Makes these in $state/tls: an authority, a certificate from it for the name localhost alone, one for the PostgreSQL
# user "certified" and another of X.509 version 1, and a self-signed one for localhost.
make_certificates() {
  local tls=$state/tls key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2)
  [[ -d $tls ]] && return
  mkdir "$tls"
  openssl req -x509 "${key[@]}" -subj /CN=authority -keyout "$tls/ca.key" -out "$tls/ca.crt" 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=localhost -keyout "$tls/private.key" -out "$tls/public.crt" \
    -CA "$tls/ca.crt" -CAkey "$tls/ca.key" -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost 2>/dev/null
  openssl req -x509 "${key[@]}" -subj /CN=certified -keyout "$tls/client.key" -out "$tls/client.crt" \
    -CA "$tls/ca.crt" -CAkey "$tls/ca.key" -addext basicConstraints=CA:FALSE 2>/dev/null
  openssl req -x509v1 -config /dev/null -key "$tls/client.key" -subj /CN=certified -out "$tls/version-1.crt"
  openssl req -x509 "${key[@]}" -subj /CN=localhost -keyout "$tls/self-signed.key" -out "$tls/self-signed.crt" \
    -addext subjectAltName=DNS:localhost 2>/dev/null
}

# PostgreSQL and PgBouncer refuse to run as root, but have to reach files that may be in root's home.
unprivileged=()
if ((EUID == 0)); then
  unprivileged=(setpriv --reuid 65534 --regid 65534 --clear-groups --securebits +no_setuid_fixup --inh-caps +dac_override --ambient-caps +dac_override)
fi

# Sets $s3_url and $s3_secret. The access key is "redrive".
start_minio() {
  install minio minio-server=2025.01.20.14.49.07
  local address
  address=127.0.0.1:$(free_port) s3_secret=$(random_word)
  s3_url=http://$address
  start minio env MINIO_ROOT_USER=redrive MINIO_ROOT_PASSWORD="$s3_secret" MINIO_UPDATE=off MINIO_BROWSER=off \
    minio server --certs-dir "$state/minio-certs" --address "$address" "$state/minio"
  await minio curl --fail "$s3_url/minio/health/cluster"
}

# For queues, for archival storage, and for keys that MinIO refuses to store. Sets $moto_url, and does not wait for it.
start_moto() {
  (install moto moto=5.1.22 flask=3.1.3 flask-cors=6.0.2)
  local port
  port=$(free_port)
  moto_url=http://127.0.0.1:$port
  start moto "$tools/moto/bin/moto_server" --host 127.0.0.1 --port "$port"
}

# Sets $postgres_url. Called again, it starts the same database on the same port.
start_postgres() {
  install postgres 'postgresql=18.*'
  make_certificates
  local data=$state/postgres
  if [[ ! -d $data ]]; then
    postgres_port=$(free_port)
    random_word >"$state/postgres-password"
    postgres_url=postgres://redrive:$(cat "$state/postgres-password")@127.0.0.1:$postgres_port/postgres
    "${unprivileged[@]}" initdb --pgdata "$data" --username redrive --pwfile "$state/postgres-password" --auth scram-sha-256 --no-sync \
      --encoding UTF8 --locale C --locale-provider icu --icu-locale en-US >"$state/postgres.log"
    "${unprivileged[@]}" cp "$state/tls/private.key" "$state/tls/public.crt" "$state/tls/ca.crt" "$data"
    printf '%s\n' 'hostssl all certified all cert' 'host all certified all reject' 'host all all all scram-sha-256' >"$data/pg_hba.conf"
  fi
  start postgres "${unprivileged[@]}" postgres -D "$data" -h 127.0.0.1 -p "$postgres_port" -k '' -c fsync=off -c shared_buffers=32MB \
    -c shared_memory_type=mmap -c dynamic_shared_memory_type=mmap -c ssl=on -c ssl_key_file=private.key -c ssl_cert_file=public.crt \
    -c ssl_ca_file=ca.crt
  await postgres psql --no-psqlrc "$postgres_url" --command 'SELECT 1'
}

stop_postgres() {
  local pid
  pid=$(head -n 1 "$state/postgres/postmaster.pid")
  kill -INT "$pid"
  wait "$pid"
}

# Puts PgBouncer, in transaction mode and with the self-signed certificate, before PostgreSQL. Sets $pgbouncer_url.
start_pgbouncer() {
  local prefix=$tools/pgbouncer port libraries
  command -v pgbouncer >/dev/null || unpack pgbouncer "put pgbouncer on PATH"
  port=$(free_port) libraries=lib/$(uname -m)-linux-gnu
  pgbouncer_url=${postgres_url/:$postgres_port\//:$port/}
  echo "\"redrive\" \"$(cat "$state/postgres-password")\"" >"$state/pgbouncer-users"
  cat >"$state/pgbouncer.ini" <<EOF
[databases]
postgres = host=127.0.0.1 port=$postgres_port
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $state/pgbouncer-users
pool_mode = transaction
server_round_robin = 1
client_tls_sslmode = allow
client_tls_key_file = $state/tls/self-signed.key
client_tls_cert_file = $state/tls/self-signed.crt
EOF
  start pgbouncer "${unprivileged[@]}" env PATH="$PATH:$prefix/usr/sbin" LD_LIBRARY_PATH="$prefix/usr/$libraries:$prefix/$libraries" \
    pgbouncer "$state/pgbouncer.ini"
  await pgbouncer psql --no-psqlrc "$pgbouncer_url" --command 'SELECT 1'
}

# Sets $clickhouse_url.
start_clickhouse() {
  unpack clickhouse-server "set REDRIVE_TEST_CLICKHOUSE_URL to a server that the tests may use"
  local prefix=$tools/clickhouse-server port password libraries
  port=$(free_port) password=$(random_word) libraries=lib/$(uname -m)-linux-gnu
  clickhouse_url=http://default:$password@127.0.0.1:$port/default
  cat >"$state/clickhouse.xml" <<EOF
<yandex>
  <logger><level>warning</level><console>1</console></logger>
  <listen_host>127.0.0.1</listen_host><http_port>$port</http_port>
  <path>$state/clickhouse/</path><timezone>UTC</timezone><mark_cache_size>5368709120</mark_cache_size>
  <users_config>$state/clickhouse.xml</users_config><profiles><default/></profiles><quotas><default/></quotas>
  <users><default>
    <password>$password</password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>
  </default></users>
</yandex>
EOF
  start clickhouse env LD_LIBRARY_PATH="$prefix/usr/$libraries:$prefix/$libraries:$prefix/usr/lib" \
    "$prefix/usr/sbin/clickhouse-server" --config-file "$state/clickhouse.xml"
  await clickhouse curl --fail "http://127.0.0.1:$port/ping"
}

# Starts MinIO and PostgreSQL, and tells the tests where they are.
start_lake() {
  start_minio
  start_postgres
  export REDRIVE_TEST_S3_URL=$s3_url REDRIVE_TEST_S3_SECRET=$s3_secret REDRIVE_TEST_TLS=$state/tls
  export REDRIVE_TEST_POSTGRES_URL=$postgres_url
}

# The same, with ClickHouse.
start_stores() {
  start_lake
  [[ ${REDRIVE_TEST_CLICKHOUSE_URL:-} ]] || start_clickhouse
  export REDRIVE_TEST_CLICKHOUSE_URL=${REDRIVE_TEST_CLICKHOUSE_URL:-$clickhouse_url}
}
