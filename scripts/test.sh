#!/usr/bin/env bash
# Runs the checks and the tests, installing what they need.
#
#   test.sh [lint] [unit] [local] [cluster] [long] [fuzz] [simulate] [advisories]      by default the first four
#
# FILTER narrows the end-to-end tests by name.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh
use_rust
open_stage
skipped=
simulation=

test_lint() {
  scripts/tools.sh lint clients monitoring deny
  cargo fmt --check
  cargo clippy --locked --all-targets -- --deny warnings
  # --all-targets leaves it out, even if it is named as well.
  cargo clippy --locked --test e2e -- --deny warnings
  shellcheck --external-sources .ci/run scripts/*.sh scripts/demo/*.sh deploy/local/*.sh
  actionlint .github/workflows/*.yaml
  cargo deny --locked check bans licenses sources
  ruff check --no-cache
  ruff format --no-cache --check
  mypy --strict --cache-dir /dev/null examples
  oxlint --deny-warnings benches examples scripts tests
  promtool test rules tests/monitoring/rules.yaml
  helm lint --strict --kube-version 1.34.0 charts/penstock
  scripts/generate.sh --check
}

# This fetches RustSec's database, and can fail with no change here, so it is no part of lint.
test_advisories() {
  scripts/tools.sh deny
  cargo deny --locked check advisories
}

# The simulation takes minutes and no real time matters to it, so it has what the later parts leave of the cores.
test_unit() {
  cargo test --locked -- --skip simulation::
  in_background simulation nice -n 19 cargo test --locked --bin penstock simulation::
  simulation=$!
}

# Optimisation takes minutes to compile, which only a long run earns back.
test_simulate() {
  PENSTOCK_SIMULATIONS=${PENSTOCK_SIMULATIONS:-1} cargo test --locked --release --bin penstock \
    --config profile.release.package.penstock.debug-assertions=true \
    --config profile.release.package.penstock.overflow-checks=true -- --include-ignored --nocapture simulation::
}

test_fuzz() {
  export PENSTOCK_SEED=${PENSTOCK_SEED:-$RANDOM}
  echo "PENSTOCK_SEED=$PENSTOCK_SEED"
  PROPTEST_CASES=${PROPTEST_CASES:-200000} cargo test --locked --bin penstock -- \
    amqp:: devhub::message azure::connection_string event_time::parse rules::decode rules::filter own_answer
}

# A failing test prints long logs after its cause, so the causes are given again at the end.
end_to_end() {
  cargo test --locked --test e2e -- --test-threads 3 "$@" | tee "$STAGE/e2e.log" ||
    die "$(grep -A 3 'panicked at' "$STAGE/e2e.log" | cut -c 1-600)"
}

test_local() {
  scripts/tools.sh azurite peers functions monitoring
  make_certificates
  build_binaries debug
  [[ -n ${PENSTOCK_TEST_STORAGE:-} ]] || start_azurite azurite 127.0.0.1
  export PENSTOCK_TEST_STORAGE=${PENSTOCK_TEST_STORAGE:-$AZURITE}
  end_to_end "local::${FILTER:-}"
  # The direct link has to pass whatever tries the link.
  local again=(local::{any_hub,bad_input,faults,healing,identity,limits,positions}::)
  [[ -z ${FILTER:-} ]] || again=("local::$FILTER")
  PENSTOCK_TEST_RECEIVER=Direct end_to_end "${again[@]}"
}

test_cluster() {
  skipped=$(local_cluster_obstacle)
  [[ -z $skipped ]] || return 0
  scripts/tools.sh peers functions monitoring browser
  make_certificates
  start_cluster debug
  quietly "building a Functions app's image" scripts/app-image.sh
  quietly "loading it" deploy/local/cluster.sh load "$PENSTOCK_CACHE/images/app.tar"
  install_chart --set workloadIdentity.enabled=true --set-file "trustedCertificates=$PENSTOCK_TEST_TLS/ca.pem"
  kubectl apply --dry-run=server -f crds -f deploy/penstock.yaml >/dev/null 2>"$STAGE/apply.log" || die "$(<"$STAGE/apply.log")"
  export PENSTOCK_TEST_CLUSTER_STORAGE=$AZURITE
  if [[ -n ${FILTER:-}$* ]]; then
    end_to_end "cluster::${FILTER:-}" "$@"
  else
    # Among the others, each of those would first wait for all that are under way.
    end_to_end cluster:: --skip ::alone_
    end_to_end ::alone_
  fi
}

test_long() {
  scripts/tools.sh prometheus
  test_cluster --ignored --skip chaos
}

# A rootless engine's containers cannot make cgroups.
has_docker_as_root() {
  local info
  info=$(docker info 2>/dev/null) && [[ $info != *rootless* ]]
}

if ((!$#)); then
  set -- lint unit local cluster
  step "tools, beside the first build"
  in_background build cargo test --locked --no-run
  build=$!
  scripts/tools.sh lint clients monitoring deny azurite peers functions
  [[ -n $(local_cluster_obstacle) ]] || scripts/tools.sh cluster browser
  wait "$build" || die "$(<"$STAGE/build.log")"
fi
for part in "$@"; do
  declare -F "test_$part" >/dev/null || die "there is no part named $part"
  step "$part"
  if [[ $part == cluster || $part == long ]] && [[ -n $(local_cluster_obstacle) ]] && has_docker_as_root; then
    scripts/in-container.sh "$part"
  else
    "test_$part"
  fi
done

if [[ -n $simulation ]]; then
  step "the simulation, which began with unit"
  wait "$simulation" || die "$(<"$STAGE/simulation.log")"
  grep '^test result' "$STAGE/simulation.log"
fi

if [[ -n $skipped ]]; then
  printf '\n%s\n' "********************************************************************************" >&2
  echo "SKIPPED: every test of the operator. No Docker engine runs as root here, and the cluster cannot: $skipped." >&2
  echo "********************************************************************************" >&2
  [[ ${CI:-} != true ]] || die "under CI=true a skip is a failure"
fi
step "passed in $SECONDS s: $*${skipped:+ (but cluster was skipped)}"
