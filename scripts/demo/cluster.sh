# shellcheck shell=bash
# The demo on deploy/local/cluster.sh.
# shellcheck source=scripts/demo/pods.sh
source scripts/demo/pods.sh

set_up() {
  build_binaries debug
  start_cluster debug
  start_example "$AZURITE"
}
