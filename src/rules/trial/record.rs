//! The score of a new revision on one service. Taking in the same reports twice changes nothing.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::FIRST_PROOF;
use crate::api::{GivenBack, Grant, Referral, TrialRecord, Verdict};

/// The successes in a row that end a trial. A kind of event that is one in ten is among them but for 1 in 37,000.
pub const PROOF: u32 = 100;
pub const STRIKES: u32 = 3;
/// Where events are rare, a few successes and this long without a strike will do.
pub const SLOW_PROOF: SignedDuration = SignedDuration::from_hours(1);

/// What the workers say.
#[derive(Default)]
pub struct Reports<'a> {
    /// By pod of the new revision.
    pub successes: BTreeMap<String, u32>,
    /// With whether it was the new revision that gave it back, and not one in between.
    pub given_back: Vec<(&'a Grant, &'a GivenBack, bool)>,
    /// Of the old revision's readers.
    pub verdicts: Vec<(&'a Grant, Verdict)>,
}

pub fn step(record: &mut TrialRecord, reports: &Reports<'_>, now: Timestamp) {
    for (pod, total) in &reports.successes {
        let new = total.saturating_sub(record.counted.get(pod).copied().unwrap_or(0));
        record.successes = record.successes.saturating_add(new);
    }
    record.counted = reports.successes.clone();
    record.counted.retain(|_, total| *total > 0);

    for (grant, GivenBack { sequence_number, error }, counts) in reports.given_back.iter().copied() {
        if !record.referrals.iter().any(|referral| referral.hub_partition == grant.hub_partition) {
            record.referrals.push(Referral {
                hub_partition: grant.hub_partition.clone(),
                epoch: grant.epoch,
                sequence_number: *sequence_number,
                error: error.clone(),
                after: record.successes,
                counts,
            });
        }
    }
    for (grant, verdict) in &reports.verdicts {
        hear(record, grant, *verdict);
    }

    record.succeeding_since = (record.successes > 0).then(|| record.succeeding_since.unwrap_or(now));
    let is_slow_proof = record.succeeding_since.is_some_and(|since| now.duration_since(since) >= SLOW_PROOF);
    let needed = if is_slow_proof { FIRST_PROOF } else { PROOF };
    let is_in_doubt = record.referrals.iter().any(|referral| referral.counts && referral.after < PROOF);
    if record.successes >= needed && !is_in_doubt && !is_at_fault(record) {
        *record = TrialRecord { passed: true, ..TrialRecord::default() };
    }
}

fn hear(record: &mut TrialRecord, grant: &Grant, verdict: Verdict) {
    let is_its = |referral: &Referral| referral.hub_partition == grant.hub_partition && referral.epoch < grant.epoch;
    let Some(index) = record.referrals.iter().position(is_its) else { return };
    if verdict == Verdict::Failing {
        record.referrals[index].counts = false;
        return;
    }
    let referral = record.referrals.remove(index);
    if verdict == Verdict::Handled && referral.counts {
        (record.strikes, record.last_strike) = (record.strikes + 1, Some(referral));
        (record.successes, record.succeeding_since) = (0, None);
        // One short outage fails every hub partition at once. Only a failure after this success is news.
        record.referrals.iter_mut().for_each(|other| other.counts = false);
    }
}

pub fn is_at_fault(record: &TrialRecord) -> bool {
    record.strikes >= STRIKES
}

/// Nothing speaks against the new revision, or is about to.
pub fn is_clean(record: &TrialRecord) -> bool {
    record.strikes == 0 && !record.referrals.iter().any(|referral| referral.counts)
}
