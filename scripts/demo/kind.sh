# shellcheck shell=bash
# The demo on kind. This path is untested.
# shellcheck source=scripts/demo/pods.sh
source scripts/demo/pods.sh

set_up() {
  scripts/tools.sh clients kind
  ! kind get clusters | grep -qx "$CLUSTER_NAME" || die "kind has a cluster named $CLUSTER_NAME; set CLUSTER_NAME"
  quietly "building the operator's image" docker build --tag "localhost/penstock:$VERSION" .
  quietly "building the example's image" docker build --target shop --tag "localhost/penstock-shop:$VERSION" .
  export KUBECONFIG=$STAGE/kind
  quietly "starting kind" kind create cluster --name "$CLUSTER_NAME" --wait 3m
  quietly "loading the images" kind load docker-image --name "$CLUSTER_NAME" localhost/penstock{,-shop}:"$VERSION"
  kubectl create deployment azurite --image mcr.microsoft.com/azure-storage/azurite:3.35.0 -- \
    azurite-blob --blobHost 0.0.0.0 --disableTelemetry --skipApiVersionCheck --disableProductStyleUrl
  kubectl expose deployment azurite --port 10000
  start_example "$(azurite_connection azurite.default.svc.cluster.local:10000)"
}
