# shellcheck shell=bash
# The demo through `penstock run`. It uses the ports 5672, 8080 and 8081 on loopback.

DATABASE=http://127.0.0.1:8081
send() { PENSTOCK_CONNECTION_STRING=$HUB "$BIN/penstock" send "$@"; }
tell() { curl -fsS --noproxy '*' -X POST "$DATABASE/$1"; }
counts() { curl -fsS --noproxy '*' "$DATABASE/counts"; }
logs() { until_true 180 "$1" grep -q "$1" "$STAGE/run.log" && grep -h "$1" "$STAGE/run.log"; }

set_up() {
  local port
  for port in 5672 8080 8081; do
    ! (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null || die "the demo needs port $port, which is in use"
  done
  build_binaries debug
  HUB="Endpoint=sb://127.0.0.1:5672;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true"
  in_background database env PORT=8081 "$BIN/examples/shop" database
  in_background handler env PORT=8080 DOWNSTREAM=$DATABASE "$BIN/examples/shop" handler
  until_true 30 "the database" counts
  echo "\$ penstock run -f examples/shop/orders.yaml"
  in_background run "$BIN/penstock" run -f examples/shop/orders.yaml --state "$STAGE/state" --hub-partitions 8
  logs "there is no Secret"
  logs "send events with" >/dev/null
}

show_running() { logs "reading"; }
show_open() { logs "circuit is Open"; }
show_closed() { logs "circuit is Closed"; }
show_dead_letter() { logs "dead-lettered"; }
how_to_look() { echo "    tail -f $STAGE/run.log"; }
