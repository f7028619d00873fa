//! What becomes of a roll-out when its package is edited.

use super::{describe_change, record, stage};
use crate::api::{PackageRolloutSpec, ServicePackageSpec, Stage, Trial};

/// A trial begins if an earlier revision has proved itself, and going back to that one needs none.
pub fn release(rollout: &mut PackageRolloutSpec, package: ServicePackageSpec) {
    let before = std::mem::replace(&mut rollout.package, package);
    let revision = rollout.package.revision();
    if before.revision() == revision {
        return;
    }
    let (fallback, spared) = match rollout.trial.take() {
        // A service that is idle or suspended would else keep all the others' fallback at an ever older revision.
        Some(trial) if trial.stage == Stage::Replaced && is_blameless(&trial) && has_a_pass(&trial) => {
            (Some(before.clone()), None)
        }
        Some(trial) => (Some(trial.fallback.clone()), spared(trial, &before)),
        None => (rollout.proved.then(|| before.clone()), None),
    };
    rollout.proved = fallback.as_ref().is_some_and(|fallback| fallback.revision() == revision);
    let fallback = fallback.filter(|_| !rollout.proved);
    rollout.change = describe_change(fallback.as_ref().unwrap_or(&before), &rollout.package);
    rollout.trial =
        fallback.map(|fallback| Trial { spared: spared.filter(|it| *it != revision), ..stage::begin(fallback) });
}

/// On an idle service, the pods of one unproved release need not go back to the proved one before the next is tried.
fn spared(trial: Trial, superseded: &ServicePackageSpec) -> Option<String> {
    match trial.stage {
        Stage::Replaced => is_blameless(&trial).then(|| superseded.revision()),
        Stage::Beside => trial.spared,
        Stage::Halted => None,
    }
}

fn is_blameless(trial: &Trial) -> bool {
    !stage::has_referrals(trial) && trial.records.values().all(record::is_clean)
}

fn has_a_pass(trial: &Trial) -> bool {
    trial.records.values().any(|record| record.passed)
}
