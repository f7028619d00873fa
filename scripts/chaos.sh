#!/usr/bin/env bash
# Injects faults at random under steady load on the local cluster, with release builds, and checks the promises.
#
# EVENTS and FAULTS say how long it goes on, and PENSTOCK_SEED chooses the faults.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
use_rust
open_stage
start_cluster release
install_chart
PENSTOCK_TEST_CLUSTER_STORAGE=$AZURITE PENSTOCK_TEST_PATIENCE=${PENSTOCK_TEST_PATIENCE:-240} \
  cargo test --locked --release --test e2e -- --ignored --nocapture chaos
