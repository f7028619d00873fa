#!/usr/bin/env bash
# Installs the named tool sets below $PENSTOCK_CACHE, each at most once.
#
#   tools.sh [lint] [clients] [kind] [cluster] [azurite] [peers] [functions] [monitoring] [prometheus] [browser] [deny] [syft]
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
mkdir -p "$PENSTOCK_CACHE/bin"

KUBERNETES=${KUBERNETES:-1.34.3}

# once NAME COMMAND...: runs COMMAND unless that same command has succeeded before.
once() {
  local stamp=$PENSTOCK_CACHE/$1.installed
  [[ -f $stamp && $(<"$stamp") == "$* ${INPUTS:-}" ]] && return
  quietly "installing $1" "${@:2}"
  echo "$* ${INPUTS:-}" >"$stamp"
}

expose() { for tool in "${@:2}"; do ln -sf "$PENSTOCK_CACHE/$1/bin/$tool" "$PENSTOCK_CACHE/bin/"; done; }

fetch_micromamba() {
  local platform
  platform=$(uname -sm | sed 's/Linux/linux/; s/Darwin/osx/; s/x86_64/64/; s/ /-/')
  curl -fsSL "https://micro.mamba.pm/api/micromamba/$platform/latest" | tar -xj -C "$PENSTOCK_CACHE" bin/micromamba
}

conda_create() {
  has micromamba || fetch_micromamba
  rm -rf "${PENSTOCK_CACHE:?}/$1"
  micromamba create -y -p "$PENSTOCK_CACHE/$1" --override-channels -c conda-forge "${@:2}"
}

conda_set() { once "$1" conda_create "$@"; }

apt_install() {
  apt-get update
  # Debian's containerd conflicts with Docker's, which apt would otherwise remove without a word.
  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-remove --no-install-recommends "$@"
}

debian() { dpkg -s "$@" >/dev/null 2>&1 || quietly "installing $*" apt_install "$@"; }

# The oldest that oxlint and Microsoft's libraries run on are 20.19 and 22.12.
has_node() { has npm && [[ $(node --version) =~ ^v(20\.(19|2[0-9])|22\.(1[2-9]|[2-9][0-9])|2[3-9]|[3-9][0-9])\. ]]; }

need_node() { has_node || { conda_set node nodejs=20 && expose node node npm; }; }

python_env() {
  python3 -m venv --clear "$PENSTOCK_CACHE/python"
  "$PENSTOCK_CACHE/python/bin/pip" install -r tests/peers/requirements.txt
}

# Microsoft's libraries for Functions apps. Its descriptor of their protocol is only in one source package.
functions_env() {
  local env=$PENSTOCK_CACHE/functions modules=$PENSTOCK_CACHE/node-functions
  conda_create functions python=3.13 pip
  "$env/bin/pip" install -r tests/peers/functions/requirements.txt
  "$env/bin/pip" download --no-deps --no-binary azure-functions-runtime-v1 --dest "$env" azure-functions-runtime-v1==1.2.0
  tar -xf "$env"/*.tar.gz -C "$env/lib/python3.13/site-packages" --strip-components 2 azure_functions_runtime_v1-1.2.0/tests/protos
  npm install --prefix "$modules" --no-audit --no-fund @azure/functions@4.17.1 functions-v3@npm:@azure/functions@3.5.1 \
    @grpc/grpc-js@1 @grpc/proto-loader@0.8
  "$env/bin/python" tests/peers/functions/descriptor.py write "$modules/node_modules/FunctionRpc.pb"
}

# Installing Debian's package would start a server, and conda-forge's has no promtool.
unpack_promtool() {
  has apt-get || die "put promtool on the PATH: see https://prometheus.io/download"
  ((EUID != 0)) || apt-get update
  local folder
  folder=$(mktemp -d)
  (cd "$folder" && { apt-get download promtool || apt-get download prometheus; } && dpkg-deb -x ./*.deb .)
  install "$folder/usr/bin/promtool" "$PENSTOCK_CACHE/bin/"
  rm -r "$folder"
}

for set in "$@"; do
  case $set in
    lint)
      conda_set lint shellcheck=0.11 ruff=0.16 mypy actionlint
      expose lint shellcheck ruff mypy actionlint
      need_node
      once oxlint npm install --prefix "$PENSTOCK_CACHE/oxlint" --no-audit --no-fund oxlint@1
      expose oxlint/node_modules/oxlint oxlint
      ;;
    clients)
      conda_set clients "kubernetes-client=$KUBERNETES" kubernetes-helm=4
      expose clients kubectl helm
      ;;
    kind)
      has kind || { conda_set kind kubernetes-kind && expose kind kind; }
      ;;
    cluster)
      debian buildah ca-certificates catatonit containerd iproute2 iptables nftables openssl procps runc
      conda_set cluster kubernetes-{server,node,client}="$KUBERNETES" etcd cni-plugins coredns
      ;;
    azurite)
      need_node
      once azurite npm install --prefix "$PENSTOCK_CACHE/azurite" --no-audit --no-fund azurite@3.35.0
      ;;
    peers)
      need_node
      once node-peers npm install --prefix "$PENSTOCK_CACHE/node-peers" --no-audit --no-fund \
        @azure/event-hubs@6.0.4 @azure/eventhubs-checkpointstore-blob@2 @azure/storage-blob@12
      INPUTS=$(cksum <tests/peers/requirements.txt) once python python_env
      ;;
    functions)
      need_node
      INPUTS=$(declare -f functions_env | cat - tests/peers/functions/{requirements.txt,descriptor.py} | cksum) \
        once functions functions_env
      ;;
    monitoring)
      conda_set monitoring lua
      expose monitoring lua
      has promtool || quietly "installing promtool" unpack_promtool
      ;;
    prometheus)
      conda_set prometheus prometheus
      ;;
    browser)
      need_node
      has chromium || debian chromium
      once playwright npm install --prefix "$PENSTOCK_CACHE/playwright" --no-audit --no-fund playwright-core@1.64.1
      ;;
    deny)
      conda_set deny cargo-deny=0.19
      expose deny cargo-deny
      ;;
    syft)
      conda_set syft syft
      expose syft syft
      ;;
    *) die "unknown tool set: $set" ;;
  esac
done
