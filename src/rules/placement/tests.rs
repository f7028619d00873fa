use std::collections::BTreeSet;

use proptest::prelude::*;

use super::{deal::split, *};
use crate::{api::ActivationMode::*, testing::seeded};

/// Hosts that are scheduled as Kubernetes would, and move one phase on at each step.
#[derive(Clone, Debug)]
struct Cluster {
    nodes: Vec<Node>,
    hosts: Vec<Host>,
    made: usize,
    /// New hosts get no further than this.
    ceiling: Phase,
}

impl Cluster {
    fn new(nodes: usize) -> Self {
        let nodes = (0..nodes).map(|index| Node { name: format!("n{index}"), open: true }).collect();
        Self { nodes, hosts: Vec::new(), made: 0, ceiling: Phase::Proven }
    }

    /// Returns whether anything changed.
    fn step(&mut self, demands: &[Demand]) -> bool {
        let before = format!("{:?}", self.hosts);
        let Placement { mut keep, create } = place(demands, &self.nodes, &self.hosts);
        self.hosts.retain_mut(|host| keep.remove(&host.name).map(|replicas| host.replicas = replicas).is_some());
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            let rivals = |node: &str| {
                let clashes = |other: &&Host| {
                    other.mode == host.mode
                        && (host.mode == SharedProcess || other.replicas == host.replicas && !other.outdated)
                };
                self.hosts
                    .iter()
                    .filter(|other| other.phase >= Phase::Scheduled && other.node.as_deref() == Some(node))
                    .filter(clashes)
                    .count()
            };
            let fits = |node: &&Node| {
                host.node.as_ref().is_none_or(|pin| *pin == node.name)
                    && (host.mode != SharedProcess || rivals(&node.name) == 0)
            };
            let node =
                self.nodes.iter().filter(fits).min_by_key(|node| rivals(&node.name)).map(|node| node.name.clone());
            let host = &mut self.hosts[index];
            match (host.phase, node) {
                (Phase::Pending | Phase::Unschedulable, None) => host.phase = Phase::Unschedulable,
                (Phase::Pending | Phase::Unschedulable, node) => (host.phase, host.node) = (Phase::Scheduled, node),
                (Phase::Scheduled, _) => host.phase = Phase::Ready.min(self.ceiling),
                (phase, _) => host.phase = phase.max(self.ceiling),
            }
        }
        for NewHost { mode, pinned_to, replicas } in create {
            self.made += 1;
            self.hosts.push(Host {
                name: format!("h{}", self.made),
                mode,
                node: pinned_to,
                phase: Phase::Pending,
                outdated: false,
                replicas,
            });
        }
        before != format!("{:?}", self.hosts)
    }

    fn settle(&mut self, demands: &[Demand], mut each_step: impl FnMut(&Self)) {
        let settled = (0..200).any(|_| {
            let changed = self.step(demands);
            each_step(self);
            !changed
        });
        assert!(settled, "it never rests: {self:#?}");
    }

    fn ready(&self, slot: &Slot) -> Vec<&Host> {
        self.hosts.iter().filter(|host| host.phase >= Phase::Ready && host.replicas.contains(slot)).collect()
    }

    fn fitting(&self, demand: &Demand) -> usize {
        match (demand.count, demand.mode) {
            (Count::EveryNode, _) => self.nodes.len(),
            (Count::Fixed(count), SharedProcess) => count.min(self.nodes.len()),
            (Count::Fixed(count), ExclusiveProcess) => count,
        }
    }

    fn assert_meets(&self, demands: &[Demand]) {
        for demand in demands {
            for slot in demand.slots() {
                let hosts = self.ready(&slot);
                assert_eq!(hosts.len(), self.fitting(demand), "{slot:?} in {self:#?}");
                assert!(hosts.iter().all(|host| host.mode == demand.mode && !host.outdated));
                if demand.mode == SharedProcess || demand.count == Count::EveryNode {
                    assert_eq!(hosts.iter().map(|host| &host.node).collect::<BTreeSet<_>>().len(), hosts.len());
                }
            }
        }
        let asked: BTreeSet<_> = demands.iter().flat_map(Demand::slots).collect();
        assert!(self.hosts.iter().all(|host| !host.replicas.is_empty() && host.replicas.is_subset(&asked)));
        assert!(self.hosts.iter().all(|host| host.mode == SharedProcess || host.replicas.len() == 1));
        let shared = demands.iter().filter(|demand| demand.mode == SharedProcess).map(|demand| self.fitting(demand));
        assert_eq!(
            self.hosts.iter().filter(|host| host.mode == SharedProcess && host.phase >= Phase::Ready).count(),
            shared.max().unwrap_or(0)
        );
    }
}

fn demands() -> impl Strategy<Value = Vec<Demand>> {
    let count = prop_oneof![4 => (0..6usize).prop_map(Count::Fixed), 1 => Just(Count::EveryNode)];
    let demand = |(index, (shared, partitions, count)): (usize, (bool, usize, Count))| Demand {
        service: format!("s{index}"),
        mode: if shared { SharedProcess } else { ExclusiveProcess },
        partitions: (0..partitions).map(|partition| partition.to_string()).collect(),
        count,
    };
    prop::collection::vec((any::<bool>(), 1..4usize, count), 0..4)
        .prop_map(move |all| all.into_iter().enumerate().map(demand).collect())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_change_of_services_settles_on_what_is_asked(nodes in 1..5usize, first in demands(), cut in 0..6, second in demands()) {
        let mut cluster = Cluster::new(nodes);
        (0..cut).for_each(|_| _ = cluster.step(&first));
        cluster.settle(&second, |_| {});
        cluster.assert_meets(&second);
    }

    #[test]
    fn the_order_of_hosts_plays_no_part(first in demands(), cut in 0..6, second in demands()) {
        let mut cluster = Cluster::new(3);
        (0..cut).for_each(|_| _ = cluster.step(&first));
        let forwards = place(&second, &cluster.nodes, &cluster.hosts);
        cluster.hosts.reverse();
        prop_assert_eq!(place(&second, &cluster.nodes, &cluster.hosts), forwards);
    }

    #[test]
    fn nodes_are_followed_as_they_come_and_go(demands in demands(), before in 1..5usize, after in 1..5usize) {
        let mut cluster = Cluster::new(before);
        cluster.settle(&demands, |_| {});
        cluster.nodes = Cluster::new(after).nodes;
        cluster.hosts.retain(|host| host.node.as_ref().is_none_or(|name| cluster.nodes.iter().any(|node| node.name == *name)));
        cluster.settle(&demands, |_| {});
        cluster.assert_meets(&demands);
    }

    #[test]
    fn a_roll_out_takes_few_at_a_time_and_halts_at_pods_that_fail(nodes in 1..9usize, demands in demands(), ceiling in prop::sample::select(vec![Phase::Scheduled, Phase::Ready])) {
        let mut cluster = Cluster::new(nodes);
        cluster.settle(&demands, |_| {});
        cluster.hosts.iter_mut().for_each(|host| host.outdated = true);
        let keeps_serving = |cluster: &Cluster| {
            for (demand, slot) in demands.iter().flat_map(|demand| demand.slots().map(move |slot| (demand, slot))) {
                let spare = if demand.mode == SharedProcess { rollout_step(nodes) } else { 0 };
                let good = cluster.ready(&slot).iter().filter(|host| host.phase == Phase::Proven).count();
                assert!(good + spare >= cluster.fitting(demand), "{slot:?} in {cluster:#?}");
            }
        };
        for ceiling in [ceiling, Phase::Proven] {
            cluster.ceiling = ceiling;
            cluster.settle(&demands, keeps_serving);
        }
        cluster.assert_meets(&demands);
    }

    #[test]
    fn a_change_of_mode_keeps_every_partition_served(nodes in 1..5usize, mut demands in demands()) {
        let mut cluster = Cluster::new(nodes);
        cluster.settle(&demands, |_| {});
        demands.retain(|demand| demand.count != Count::Fixed(0));
        demands.iter_mut().for_each(|demand| demand.mode = if demand.mode == SharedProcess { ExclusiveProcess } else { SharedProcess });
        cluster.settle(&demands, |cluster| assert!(demands.iter().flat_map(Demand::slots).all(|slot| !cluster.ready(&slot).is_empty())));
        cluster.assert_meets(&demands);
    }

    #[test]
    fn dealing_is_even_and_moves_the_fewest(items in 0..40usize, before in 1..9usize, after in 1..9usize) {
        let (items, hands): (Vec<_>, _) = ((0..items).collect(), |count| (0..count).collect::<Vec<usize>>());
        let first = deal(&items, &hands(before), &BTreeMap::new());
        let second = deal(&items, &hands(after), &first);
        let pile = |dealt: &BTreeMap<usize, usize>, hand| dealt.values().filter(|holder| **holder == hand).count();
        let (share, leftover) = (items.len() / after, items.len() % after);
        prop_assert!(second.len() == items.len() && (0..after).all(|hand| (share..=share + 1).contains(&pile(&second, hand))));
        let could_stay = (0..after).map(|hand| pile(&first, hand).min(share)).sum::<usize>()
            + (0..after).filter(|hand| pile(&first, *hand) > share).count().min(leftover);
        prop_assert_eq!(items.iter().filter(|item| first[item] == second[item]).count(), could_stay);
    }
}

#[test]
fn ranges_are_contiguous_and_the_first_take_the_leftovers() {
    let items = [0, 1, 2, 3, 4, 5, 6, 7];
    assert_eq!([0, 1, 2].map(|index| split(&items, 3, index)), [&items[..3], &items[3..6], &items[6..]]);
}
