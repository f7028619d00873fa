#!/usr/bin/env bash
# Runs the benchmarks, with release builds.
#
#   bench.sh [event_time] [circuit]      by default both
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
use_rust
open_stage

bench_event_time() {
  scripts/tools.sh azurite
  start_azurite azurite 127.0.0.1
  PENSTOCK_TEST_STORAGE=$AZURITE cargo bench --locked --bench event_time
}

bench_circuit() {
  obstacle=$(local_cluster_obstacle)
  [[ -z $obstacle ]] || die "this machine cannot run the cluster: $obstacle"
  start_cluster release
  install_chart
  PENSTOCK_TEST_CLUSTER_STORAGE=$AZURITE cargo bench --locked --bench circuit
}

(($#)) || set -- event_time circuit
for part in "$@"; do
  declare -F "bench_$part" >/dev/null || die "there is no benchmark named $part"
  step "$part"
  "bench_$part"
done
