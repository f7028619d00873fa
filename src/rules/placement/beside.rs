//! The pods of a trial, which run beside those that the services ask for.

use std::collections::BTreeSet;

use super::{Count, Demand, Host, NewHost, Node, Placement, Slot, rollout_step};
use crate::api::ActivationMode;

/// A pod that is wanted beside the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Extra {
    pub mode: ActivationMode,
    pub replicas: BTreeSet<Slot>,
}

impl Extra {
    /// One pod with all that is shared, if any of `slots` is, and one for each of them that is exclusive.
    pub fn hosting(demands: &[Demand], slots: &BTreeSet<Slot>) -> Vec<Self> {
        let of = |mode| demands.iter().filter(move |demand| demand.mode == mode).flat_map(Demand::slots);
        let shared =
            Self { mode: ActivationMode::SharedProcess, replicas: of(ActivationMode::SharedProcess).collect() };
        let exclusive = of(ActivationMode::ExclusiveProcess).filter(|slot| slots.contains(slot));
        let exclusive = exclusive.map(|slot| Self { mode: ActivationMode::ExclusiveProcess, replicas: [slot].into() });
        Some(shared).filter(|shared| !shared.replicas.is_disjoint(slots)).into_iter().chain(exclusive).collect()
    }
}

/// Where a new revision is tried first: on as many partitions of each service as a roll-out replaces at a time.
pub fn trial_slots(demands: &[Demand]) -> BTreeSet<Slot> {
    demands.iter().flat_map(|demand| demand.slots().take(rollout_step(demand.partitions.len()))).collect()
}

/// `hosts` are those that run beside the others already.
pub fn place_beside(extras: &[Extra], hosts: &[Host]) -> Placement {
    let mut placement = Placement::default();
    for Extra { mode, replicas } in extras.iter().cloned() {
        let suits =
            |host: &&Host| host.mode == mode && (mode == ActivationMode::SharedProcess || host.replicas == replicas);
        match hosts.iter().filter(|host| !host.outdated).find(suits) {
            Some(host) => drop(placement.keep.insert(host.name.clone(), replicas)),
            None => placement.create.push(NewHost { mode, pinned_to: None, replicas }),
        }
    }
    placement
}

/// The demands and the nodes with which one of the usual pods goes for each of the `extras`.
pub fn make_room(demands: &[Demand], nodes: &[Node], extras: &[Extra]) -> (Vec<Demand>, Vec<Node>) {
    let (open, mut nodes) = (nodes.iter().filter(|node| node.open).count(), nodes.to_vec());
    if demands.iter().any(|demand| demand.count == Count::EveryNode) {
        nodes.iter().rposition(|node| node.open).map(|last| nodes.remove(last));
    }
    let split = |demand: &Demand| {
        let has_extra = |slot: &Slot| extras.iter().any(|extra| extra.replicas.contains(slot));
        let (with, without): (Vec<_>, Vec<_>) = demand.slots().partition(has_extra);
        let fewer = match (demand.count, demand.mode) {
            (Count::Fixed(count), ActivationMode::SharedProcess) => Count::Fixed(count.min(open).saturating_sub(1)),
            (Count::Fixed(count), ActivationMode::ExclusiveProcess) => Count::Fixed(count.saturating_sub(1)),
            (Count::EveryNode, _) => Count::EveryNode,
        };
        [(with, fewer), (without, demand.count)].map(|(slots, count)| Demand {
            partitions: slots.into_iter().map(|slot| slot.partition).collect(),
            count,
            ..demand.clone()
        })
    };
    (demands.iter().flat_map(split).filter(|demand| !demand.partitions.is_empty()).collect(), nodes)
}
