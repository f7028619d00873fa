#!/usr/bin/env bash
# Runs parts of the tests in a privileged container, for a machine that has a Docker engine but cannot run the cluster.
#
#   in-container.sh PART...
#
# Tools and builds are kept in the Docker volumes penstock-cache and penstock-registry.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# The cluster needs the machine's cgroups, and a state folder that is no overlay.
# shellcheck disable=SC2016
exec docker run --rm --init --privileged --cgroupns=host --volume /var/tmp \
  --volume "$ROOT:/penstock:ro" --workdir /penstock \
  --volume penstock-cache:/root/.cache/penstock --volume penstock-registry:/usr/local/cargo/registry \
  --env CI=true --env FILTER --env KUBERNETES --env CLUSTER_PROXY_MODE --env PENSTOCK_SEED --env PENSTOCK_TEST_PATIENCE \
  rust:1.95-bookworm bash -c \
  'apt-get update -qq && apt-get install -qqy --no-install-recommends procps python3-venv && exec scripts/test.sh "$@"' \
  bash "$@"
