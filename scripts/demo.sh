#!/usr/bin/env bash
# Sends orders through the example, breaks its database, shows the circuit open and close, and then a dead letter.
#
#   KEEP=1                      leave everything running; `make down` stops it
#   DEMO=kind|cluster|process   where to run; by default the first that this machine can do
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"
# shellcheck source=scripts/stage.sh
source scripts/stage.sh

if [[ -z ${DEMO:-} ]]; then
  obstacle=$(local_cluster_obstacle)
  if docker info >/dev/null 2>&1; then
    DEMO=kind
  elif [[ -z $obstacle ]]; then
    DEMO=cluster
  else
    DEMO=process
    echo "No Docker engine runs here, and the local cluster cannot: $obstacle." >&2
    echo "The demo uses penstock run instead, which has the same worker and circuit rules but no pods." >&2
  fi
fi
[[ -f scripts/demo/$DEMO.sh && $DEMO != pods ]] || die "DEMO must be kind, cluster or process"

# Each defines: set_up, send, tell, counts, show_running, show_open, show_closed, show_dead_letter and how_to_look.
# shellcheck source=scripts/demo/process.sh
source "scripts/demo/$DEMO.sh"

sent=0
send_orders() {
  awk -v from=$sent -v count="$1" 'BEGIN {
    for (n = from; n < from + count; n++) printf "{\"customer\": \"c%d\", \"n\": %d}\n", n % 50, n
  }' | send --hub orders --key-field /customer
  sent=$((sent + $1))
}

count() { counts | sed -n "s/.*\"$1\":\([0-9]*\).*/\1/p"; }
all_handled() { (($(count handled) >= sent)); }

open_stage
step "Setting up"
set_up

step "Sending 5,000 orders"
send_orders 5000
until_true 120 "the orders to be handled" all_handled
show_running

step "Breaking the handler's database, and sending 5,000 more"
tell break
send_orders 5000
show_open

step "Mending the database. After 30 s the circuit is probed, and closes by itself"
tell mend
show_closed
(until_true 120 "the orders to be handled" all_handled) || true

step "Sending one order that always fails, and 1,000 more. Their successes show that it is poison, not an outage"
echo '{"customer": "c0", "n": 0, "poison": true}' | send --hub orders --key-field /customer
send_orders 1000
show_dead_letter
(until_true 120 "the orders to be handled" all_handled) || true

step "What the handler's database has counted of the good orders"
lost=$((sent - $(count handled)))
disordered=$(count out_of_order)
printf '    %-14s%6d\n' sent $sent handled "$(count handled)" lost $lost "out of order" "$disordered" repeated "$(count repeated)"
if [[ -n ${KEEP:-} ]]; then
  step "It is still running; make down stops it"
  how_to_look
else
  step "Cleaning up; KEEP=1 make demo would leave it running"
fi
((lost == 0 && disordered == 0))
