//! How often a service's lag is measured.

use std::time::Duration;

use crate::api::PartitionedService;

const USUAL: Duration = Duration::from_secs(15);
/// The shares of a rate limit follow the lag.
const UNDER_A_RATE_LIMIT: Duration = Duration::from_secs(5);
/// Metrics and alerts need figures however busy the operator is.
const WHEN_BEHIND: Duration = Duration::from_secs(60);
/// The operator paces its questions to a hub.
const FOR_EACH_HUB_PARTITION: Duration = Duration::from_millis(50);

/// From the end of one measurement to the start of the next.
pub fn poll_interval(service: &PartitionedService) -> Duration {
    let usual = service.spec.autoscaling.as_ref().map_or(USUAL, |rules| rules.poll_interval.get());
    if service.spec.delivery.rate_limit.is_some() { usual.min(UNDER_A_RATE_LIMIT) } else { usual }
}

/// The least time between two measurements while the operator is so far `behind` with pods and statuses. Lag that is only
/// shown gives way, as it would be replaced before it was written. Lag that steers the service does not.
pub fn giving_way(service: &PartitionedService, behind: Duration) -> Duration {
    let steers = service.spec.autoscaling.is_some() || service.spec.delivery.rate_limit.is_some();
    if steers { Duration::ZERO } else { behind.min(WHEN_BEHIND) }
}

/// How far a checkpoint may trail a worker that keeps up.
pub(super) fn slack(service: &PartitionedService) -> Duration {
    let interval = service.spec.checkpoints.as_ref().map_or(Duration::ZERO, |it| it.interval.get());
    interval + service.spec.delivery.batch_wait() + Duration::from_secs(1)
}

/// Figures that have stood this long have been measured again since a checkpoint was due, and found the same.
pub fn standstill(service: &PartitionedService) -> Duration {
    let partitions: usize = service.known_inputs().iter().map(|input| input.hub_partitions.len()).sum();
    let measuring = FOR_EACH_HUB_PARTITION.saturating_mul(partitions.try_into().unwrap_or(u32::MAX));
    poll_interval(service).max(USUAL) + measuring + slack(service)
}
