#!/usr/bin/env bash
# Runs the benchmarks on the local cluster, with release builds.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
obstacle=$(local_cluster_obstacle)
[[ -z $obstacle ]] || die "this machine cannot run the cluster: $obstacle"
use_rust
open_stage
start_cluster release
install_chart
PENSTOCK_TEST_CLUSTER_STORAGE=$AZURITE cargo bench --locked --bench circuit
