#!/usr/bin/env bash
# Installs HEAD with cargo from a git URL and from the packaged crate, each with and without --locked, and runs each
# binary outside the checkout. Without --locked, cargo takes the newest dependencies, so this needs the registry.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
use_rust
open_stage
cluster_tools
quietly "starting a node" deploy/local/cluster.sh up 1

quietly "packaging" cargo package --locked --no-verify
tar -xzf "$CARGO_TARGET_DIR/package/penstock-$VERSION.crate" -C "$STAGE"
mkdir "$STAGE/examples"
cp -r examples/hello "$STAGE/examples"
penstock=$STAGE/installed/bin/penstock

names_missing_package() { kubectl get psvc probe | grep PackageNotFound; }

try() {
  step "cargo install $*"
  quietly "installing" cargo install --debug --force --root "$STAGE/installed" "$@"
  cd "$STAGE"
  in_background run "$penstock" run -f examples/hello/hello.yaml
  until_true 30 "the embedded hub" "$penstock" send --hub greetings /dev/null
  echo '"installed"' | "$penstock" send --hub greetings
  until_true 30 "the handler" grep -q ': installed' run.log
  stop_background run

  PATH=$STAGE/installed/bin:$PATH kubectl penstock crds | kubectl apply -f - >/dev/null
  kubectl wait --for=condition=Established crds --all >/dev/null
  in_background operator "$penstock" operator
  echo '{"apiVersion": "penstock.dev/v1alpha1", "kind": "PartitionedService", "metadata": {"name": "probe"},
    "spec": {"packageName": "absent"}}' | kubectl create -f -
  until_true 60 "the operator" names_missing_package
  kubectl delete psvc probe
  stop_background operator
  cd "$ROOT"
}

try --locked --git "file://$ROOT" penstock
try --locked --path "$STAGE/penstock-$VERSION"
try --git "file://$ROOT" penstock
try --path "$STAGE/penstock-$VERSION"
step "all four installs work"
