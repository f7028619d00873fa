//! What a service's `Updated` condition says. Pure.

use super::{
    draft::Draft,
    resolve::Member,
    snapshot::{Group, UpgradeWait},
};
use crate::{
    api::{Problem, Reason, Stage},
    rules::trial::record::{PROOF, STRIKES},
};

/// The newest revision, with the difference that began its roll-out.
fn release(group: &Group) -> String {
    match group.rollout.as_ref().map_or("", |rollout| &rollout.change) {
        "" => format!("revision {}", group.revisions.newest),
        change => format!("revision {} ({change})", group.revisions.newest),
    }
}

/// How the trial stands, if there is one.
pub fn trial(group: &Group, member: &Member) -> Option<String> {
    let (record, awaits_old) = (group.trial()?.records.get(&member.name)?, group.trial()?.old_awaited_since.is_some());
    let score = match &record.last_strike {
        _ if record.passed => "this service has passed it, and another of the application has yet to".to_owned(),
        _ if !member.has_inputs() => "its pod has to stay ready".to_owned(),
        _ if awaits_old && !record.referrals.is_empty() => format!(
            "an event that it failed waits for a pod of the old revision; to go on without, run: penstock promote {}",
            member.name
        ),
        None => format!("it has handled {} of {PROOF} events", record.successes.min(PROOF)),
        Some(strike) => format!("it has {} of {STRIKES} strikes, last for {}", record.strikes, strike.error),
    };
    Some(format!("{} is on trial: {score}", release(group)))
}

/// Why the `hosts` of the service are not all as they would be made now.
pub fn obstacle(group: &Group, member: &Member, hosts: &[&Draft<'_>]) -> Option<Problem> {
    if let Some(halted) = group.trial().filter(|trial| trial.stage == Stage::Halted) {
        return Some(Reason::RolloutHalted.because(format!(
            "{} {}. Revision {} serves; undo the edit or release a fix, or put it live as it is with: penstock promote {}",
            release(group),
            halted.fault,
            group.revisions.main,
            member.name
        )));
    }
    let mode = member.service.spec.activation_mode;
    let is_old =
        |draft: &Draft<'_>| !group.is_newest(&draft.spec) || group.is_stale(&draft.spec) || draft.spec.mode() != mode;
    let (old, new): (Vec<&Draft<'_>>, Vec<_>) =
        hosts.iter().copied().partition(|draft| is_old(draft) || group.has_old_worker(draft.seen));
    let is_on_its_way = new.iter().any(|draft| draft.spec.beside);
    if old.is_empty() && !is_on_its_way {
        return None;
    }
    let cause = new.iter().find_map(|draft| group.describe_trouble(draft.seen));
    let what = match () {
        () if old.iter().any(|draft| !group.is_newest(&draft.spec)) || is_on_its_way => release(group),
        () if old.iter().any(|draft| group.is_restarted(&draft.spec)) => "a restart".to_owned(),
        () if old.iter().any(|draft| is_old(draft)) => "the service's new settings".to_owned(),
        () => "the new worker".to_owned(),
    };
    let waits_for = group.upgrade_wait.as_ref().filter(|_| !old.iter().any(|draft| is_old(draft)));
    Some(match (cause, waits_for, trial(group, member)) {
        (Some(cause), ..) => Reason::RolloutHalted.because(format!("{what}: {cause}; or undo the edit to roll back")),
        (None, Some(UpgradeWait::InLine), _) => {
            Reason::RollingOut.because("waiting for other services to get the new worker first")
        }
        (None, Some(UpgradeWait::Behind(other)), _) => {
            Reason::RollingOut.because(format!("waiting for {other} to get the new worker first"))
        }
        (None, None, Some(trial)) => Reason::RollingOut.because(trial),
        (None, None, None) => Reason::RollingOut.because(format!("replacing pods a few at a time, for {what}")),
    })
}
