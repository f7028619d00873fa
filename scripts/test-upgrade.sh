#!/usr/bin/env bash
# Upgrades each release to the working tree on the local cluster, under load, and takes it back again.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
use_rust

for release in $RELEASES; do
  step "from $release"
  open_stage
  start_cluster debug
  scripts/images.sh debug "$release"
  load_images
  PENSTOCK_TEST_RELEASE=$PENSTOCK_CACHE/releases/$release PENSTOCK_TEST_STORAGE=$AZURITE \
    PENSTOCK_TEST_CLUSTER_STORAGE=$AZURITE \
    cargo test --locked --test e2e -- --ignored --nocapture upgrade::
  stop_stage
done
step "passed in $SECONDS s"
