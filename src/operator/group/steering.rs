//! The hub partitions whose readers a trial decides. Pure.

use std::collections::BTreeMap;

use super::{draft::Draft, resolve::Member, snapshot::Group};
use crate::api::{HubPartition, Stage};

/// The replicas of one partition of a service, as indexes of the plan's drafts.
pub struct Replicas<'a> {
    pub all: &'a [usize],
    /// Those that are to be dealt hub partitions.
    pub hands: Vec<usize>,
    /// Who reads each hub partition so far.
    pub held: &'a BTreeMap<HubPartition, usize>,
}

/// Returns who gets those of `items` that are not to be dealt, where `None` is nobody. It takes the pods that run beside
/// the others from the hands. The `followers` go wherever the first item does.
pub fn steer(
    group: &Group,
    member: &Member,
    drafts: &[Draft<'_>],
    replicas: &mut Replicas<'_>,
    (items, followers): (&[HubPartition], &[HubPartition]),
) -> BTreeMap<HubPartition, Option<usize>> {
    let mut steered = BTreeMap::new();
    let Some(stage) = group.stage() else { return steered };
    let is_old = |index: &usize| group.is_fallback(&drafts[*index].spec);
    let old: Vec<_> = replicas.hands.iter().copied().filter(is_old).collect();

    let is_extra = |index: &usize| drafts[*index].spec.beside && drafts[*index].spec.revision != group.revisions.main;
    let (extras, others): (Vec<usize>, Vec<usize>) = replicas.hands.iter().copied().partition(is_extra);
    if let (Some(extra), Stage::Beside) = (extras.first(), stage) {
        // A probe has to reach the revision that may be the cure.
        let share = if member.is_cut_off() { items.len() } else { (items.len() / (others.len() + 1)).max(1) };
        steered.extend(items.iter().rev().take(share).map(|item| (item.clone(), Some(*extra))));
    }
    if !others.is_empty() {
        replicas.hands = others;
    }

    for (number, referral) in group.referrals(&member.name).iter().enumerate() {
        let place = &referral.hub_partition;
        let item = if followers.contains(place) { items.first() } else { items.iter().find(|item| *item == place) };
        let Some(item) = item else { continue };
        let holder = replicas.held.get(item).filter(|index| replicas.all.contains(index) && is_old(index));
        steered.insert(item.clone(), holder.or_else(|| old.iter().cycle().nth(number)).copied());
    }
    steered
}
