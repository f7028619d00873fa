//! Following a hub partition on one link, and noticing when that has gone silent or has skipped events.

use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;

use crate::{
    api::{Problem, Reason},
    rules::input::{hub, hub::HubPosition, prefetch},
    worker::ports::{HubClient, Outlet, Reading, clock},
};

/// A quiet link is checked after these times. Azure allows a namespace 50 such checks a second.
const FIRST_CHECK: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_secs(5);
const LONG_QUIET: Duration = Duration::from_secs(30);

/// The least time between checks while held events wait for one, and between those of a whole service.
const EAGER_CHECK: Duration = Duration::from_millis(500);
const SERVICE_CHECK: Duration = Duration::from_millis(100);
/// Allows for a hub whose clock is behind ours, and for figures that lag.
const SKEW: Duration = Duration::from_secs(1);

/// Returns `Ok` to ask for a new connection.
pub async fn follow(client: &dyn HubClient, reading: &mut Reading, outlet: &mut dyn Outlet) -> Result<(), Problem> {
    let (id, start_at, asked) = (reading.id.clone(), reading.start_at, reading.clock.now());
    let created = if reading.position.enqueued.is_some() { client.info().await?.created } else { None };
    let partition = client.partition(&id).await?;
    hub::check(&reading.position, &partition, created)?;
    outlet.send_tail(hub::tail(start_at, &reading.position, &partition), asked - SKEW).await;

    let count = prefetch::count(reading.max_buffered_bytes, std::mem::take(&mut reading.largest_event));
    let start = HubPosition::resuming(start_at, &reading.position);
    let link = client.attach(&id, start, Some(reading.epoch), count).await?;
    let mut events = link.events();
    // Events are `owed` when the hub's figures show some that have not come.
    let (mut patience, mut flowing, mut owed) = (FIRST_CHECK, false, false);
    loop {
        let next = tokio::select! {
            biased;
            event = events.next() => Some(event.unwrap_or_else(|| Err(Reason::HubUnreachable.because("the link ended")))),
            () = quiet(patience.min(client.time_left()), owed, reading) => None,
        };
        // Whatever has come is read again on the new connection.
        if client.time_left().is_zero() {
            return Ok(());
        }
        if let Some(event) = next.transpose()? {
            if event.sequence <= reading.position.sequence {
                continue;
            }
            hub::check_first(&reading.position, &event)?;
            // A gap is either retention overtaking the reader, or compaction, which loses nothing.
            if event.sequence > reading.position.sequence + 1 && !reading.position.is_start() {
                hub::check(&reading.position, &client.partition(&id).await?, created)?;
            }
            reading.largest_event = event.body.len().max(reading.largest_event);
            if prefetch::count(reading.max_buffered_bytes, reading.largest_event) < count {
                return Ok(());
            }
            reading.pass(&event);
            outlet.send_event(event).await;
            (patience, owed) = (QUIET, false);
        } else {
            let asked = reading.clock.now();
            let tail = hub::tail(start_at, &reading.position, &client.partition(&id).await?);
            if owed {
                return Err(Reason::HubUnreachable.because("the hub has events but sends none; reconnecting"));
            }
            outlet.send_tail(tail, asked - SKEW).await;
            owed = tail > reading.position.sequence;
            patience = if owed { LONG_QUIET / 2 } else { (patience * 2).clamp(QUIET, LONG_QUIET) };
        }
        if !flowing {
            outlet.report_flowing();
            flowing = true;
        }
    }
}

/// Ends after `patience`, or sooner if a check would then release a held event.
async fn quiet(patience: Duration, owed: bool, reading: &mut Reading) {
    if owed {
        return sleep(patience).await;
    }
    let least = EAGER_CHECK.max(SERVICE_CHECK * reading.partitions_in_service as u32);
    let start = clock::instant();
    let (soonest, latest) = (start + least.min(patience), start + patience);
    loop {
        let due = reading.due.borrow_and_update().and_then(|time| time.checked_add(SKEW).ok());
        let end = due.map_or(latest, |time| reading.clock.instant_of(time).clamp(soonest, latest));
        tokio::select! {
            biased;
            () = clock::sleep_until(Some(end)) => return,
            Ok(()) = reading.due.changed() => {}
        }
    }
}
