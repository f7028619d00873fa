#!/usr/bin/env bash
# Builds localhost/penstock and localhost/penstock-shop with buildah, as archives in $PENSTOCK_CACHE/images.
#
#   images.sh [debug|release|image] [COMMIT]      a commit is built in place of the working tree, and is the tag
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
has buildah || die "buildah is needed; with Docker, run: docker build -t localhost/penstock:$VERSION ."
if (($# > 1)); then build_release "$2" "$1"; else build_binaries "${1:-image}"; fi
tag=${2:-$VERSION}

out=$PENSTOCK_CACHE/images
rm -rf "$out/context" "$out"/*.tar
mkdir -p "$out/context"
cp "$BIN/penstock" "$BIN/examples/shop" /etc/ssl/certs/ca-certificates.crt "$out/context"
strip "$out/context/penstock" "$out/context/shop"
chmod a+rX "$out/context"/*

# A store of its own leaves the user's images alone.
builder=(buildah --root "$out/store" --runroot "$out/run" --storage-driver vfs)
build() {
  "${builder[@]}" bud --pull-never --isolation chroot --timestamp 0 --build-arg BINARIES=prebuilt \
    --file Dockerfile --target "$1" --tag "$2" "$out/context" &&
    "${builder[@]}" push "$2" "docker-archive:$out/$1.tar:$2"
}
quietly "building $out/penstock.tar" build penstock "localhost/penstock:$tag"
quietly "building $out/shop.tar" build shop "localhost/penstock-shop:$tag"
"${builder[@]}" rmi --all --force >/dev/null
