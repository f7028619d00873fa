//! How a worker's memory for events is divided. Pure.
//!
//! A quarter is dealt evenly to the hub partitions, so that none can starve another of small events. Half is lent to
//! those that need more. An eighth is for events held for event time, and an eighth for the copies that are being sent.

const MIB: u64 = 1 << 20;
/// For a container that has no limit.
const WITHOUT_LIMIT: u64 = 2048 * MIB;
/// What the program takes before it has an event.
const PROGRAM: u64 = 32 * MIB;
/// Of events between a link and the pipeline. More would leave the processor's cache, and be slower.
const ARRIVING: u64 = MIB / 4;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget(pub u64);

impl Budget {
    pub const LEAST: Self = Self(8 * MIB);

    /// A quarter of a container's limit is left for connections and for what the allocator keeps.
    pub fn within(limit: Option<u64>) -> Self {
        Self(limit.map_or(WITHOUT_LIMIT, |limit| (limit / 4 * 3).saturating_sub(PROGRAM).max(Self::LEAST.0)))
    }

    /// The least limit under which an event of that size can be taken.
    pub fn limit_for(event: u64) -> u64 {
        (2 * event + PROGRAM).div_ceil(3) * 4
    }

    /// No larger event can be taken.
    pub fn to_lend(self) -> u64 {
        self.0 / 2
    }

    /// Beyond what is lent, for one hub partition at a time whose suspects need later events. The limit has room for it.
    pub fn overdraft(self) -> u64 {
        self.0 / 8
    }

    pub fn for_copies(self) -> u64 {
        self.0 / 8
    }

    pub fn share(self, partitions: usize) -> Share {
        Share(self.0 / partitions.max(1) as u64)
    }
}

/// The budget divided by the number of hub partitions.
#[derive(Clone, Copy)]
pub struct Share(u64);

impl Share {
    /// What a hub partition may take without borrowing.
    pub fn own(self) -> u64 {
        self.0 / 4
    }

    pub fn arriving(self) -> u64 {
        ARRIVING.min(self.own() / 2)
    }

    pub fn held(self) -> u64 {
        self.0 / 8
    }

    /// What stands in for `maxBufferedBytes`. The lanes keep to a quarter of it, and so to [`Self::own`].
    pub fn cap(self, max_buffered_bytes: u64) -> u64 {
        self.0.max(MIB).min(max_buffered_bytes)
    }
}

/// What sending or storing bodies of that size takes beside them: their base64, and the rest of the request.
pub fn copy_of(bodies: usize) -> u64 {
    bodies as u64 / 3 * 4 + 1024
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_follows_the_limit() {
        let budgets =
            [Some(16), Some(128), Some(256), Some(1024), None].map(|mib| Budget::within(mib.map(|it| it * MIB)));
        assert_eq!(budgets.map(|budget| budget.0 / MIB), [8, 64, 160, 736, 2048]);
    }

    #[test]
    fn the_limit_that_is_named_for_an_event_holds_it() {
        for event in [5 * MIB, 20_000_001, 100 * MIB] {
            let limit = Budget::limit_for(event);
            assert!(Budget::within(Some(limit)).to_lend() >= event);
            assert!(Budget::within(Some(limit - MIB)).to_lend() < event);
        }
    }
}
