# shellcheck shell=bash
# Sourced by every script: where tools and builds are kept, and shared helpers.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PENSTOCK_CACHE=${PENSTOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/penstock}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PENSTOCK_CACHE/target}
export PATH=$PENSTOCK_CACHE/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin
cd "$ROOT" || exit
VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
export VERSION

step() { printf '\n==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# Linux builds are static, so one build serves the host and the images.
use_rust() {
  has cargo || die "Rust 1.95 or later is needed: see https://rustup.rs"
  CARGO_BUILD_TARGET=$(rustc -vV | sed -n 's/^host: //p')
  export CARGO_BUILD_TARGET
  if [[ $CARGO_BUILD_TARGET == *-linux-gnu ]]; then
    export "CARGO_TARGET_$(tr 'a-z-' 'A-Z_' <<<"$CARGO_BUILD_TARGET")_RUSTFLAGS=-C target-feature=+crt-static"
  fi
}

# build_binaries debug|release|image: builds penstock and the example, and sets BIN to their folder.
build_binaries() {
  use_rust
  export BIN=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/$1
  quietly "compiling ($1); the first time takes some minutes" \
    cargo build --locked --profile "${1/debug/dev}" --bin penstock --example shop
}

# The commits that have been released, oldest first.
export RELEASES=660acfb

# build_release COMMIT debug|release: the same for a commit, whose files are then in $PENSTOCK_CACHE/releases/COMMIT.
build_release() {
  local source=$PENSTOCK_CACHE/releases/$1
  if [[ ! -x $source/$2/penstock ]]; then
    git cat-file -e "$1^{commit}" 2>/dev/null || die "commit $1 is not in this clone; run: git fetch --unshallow"
    mkdir -p "$source/$2/examples"
    git archive "$1" | tar -xm -C "$source"
    # Its dependencies are mostly ours, so the builds share a folder. Cargo takes the two crates for one.
    cd "$source" || exit
    build_binaries "$2"
    cd "$ROOT" || exit
    cp "$BIN/examples/shop" "$source/$2/examples"
    cp "$BIN/penstock" "$source/$2"
    touch src/main.rs examples/shop/main.rs
  fi
  export BIN=$source/$2
}

# Prints why deploy/local/cluster.sh cannot run here, or nothing if it can.
local_cluster_obstacle() {
  if ((EUID != 0)); then
    echo "it needs root"
  elif [[ ! -w /sys/fs/cgroup/memory/tasks && ! -w /sys/fs/cgroup/cgroup.subtree_control ]]; then
    echo "it needs Linux, and the right to make cgroups"
  elif ! has apt-get; then
    echo "it needs Debian's packages"
  elif dpkg -s containerd.io 2>/dev/null | grep -q '^Status: install'; then
    echo "it needs Debian's containerd, which would remove Docker's"
  elif ! unshare --net --mount --pid --fork true 2>/dev/null; then
    echo "it needs the right to make namespaces"
  fi
}

# quietly DESCRIPTION COMMAND...: shows a sign of life every ten seconds, and
# the command's output only if it fails.
quietly() {
  local what=$1 log pid start=$SECONDS shown=$SECONDS
  shift
  log=$(mktemp)
  echo "    $what" >&2
  "$@" >"$log" 2>&1 </dev/null &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do
    sleep 0.2
    if ((SECONDS - shown >= 10)); then
      shown=$SECONDS
      printf '      %3ds  %s\n' $((SECONDS - start)) "$(tail -n 1 "$log" | tr -d '\r' | cut -c 1-80)" >&2
    fi
  done
  wait "$pid" || { tail -n 60 "$log" >&2; rm "$log"; die "failed: $what"; }
  rm "$log"
}
