//! What an Activation says of the services that it hosts. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::{resolve::Member, snapshot::Group};
use crate::{
    api::{ActivationSpec, HostedService, Referral, Referred},
    rules::placement::{self, Slot},
};

pub struct Catalogue<'a> {
    group: &'a Group,
    /// Each service as a new pod of the newest revision would host it, with one replica of every partition.
    entries: BTreeMap<&'a String, HostedService>,
}

impl<'a> Catalogue<'a> {
    pub fn new(group: &'a Group) -> Self {
        let entry = |member: &'a Member| {
            let record = group.trial().and_then(|trial| trial.records.get(&member.name));
            let hosted = HostedService {
                name: member.name.clone(),
                service_type: member.resolved.as_ref().ok()?.endpoint.as_ref().map(|e| e.service_type.clone()),
                replicas: placement::replicas(&member.service, &member.inputs.known),
                processing: member.processing(),
                on_trial: member.has_inputs() && !member.is_cut_off() && record.is_some_and(|record| !record.passed),
                restart: member.service.restart().cloned(),
                ..HostedService::default()
            };
            Some((&member.name, hosted))
        };
        Self { group, entries: group.members.iter().filter_map(entry).collect() }
    }

    /// `host` is the activation as it has been so far.
    pub fn services(&self, slots: &BTreeSet<Slot>, host: &ActivationSpec) -> Vec<HostedService> {
        let mut partitions: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
        slots.iter().for_each(|slot| _ = partitions.entry(&slot.service).or_default().insert(&slot.partition));
        let narrow = |(name, partitions): (&String, BTreeSet<&String>)| {
            let mut hosted = self.entries.get(name)?.clone();
            hosted.replicas.retain(|replica| partitions.contains(&replica.partition.name));
            self.fit(&mut hosted, host);
            Some(hosted)
        };
        partitions.into_iter().filter_map(narrow).collect()
    }

    fn fit(&self, hosted: &mut HostedService, host: &ActivationSpec) {
        let before = host.service(&hosted.name);
        if let Some(before) = before {
            hosted.restart.clone_from(&before.restart);
        }
        if self.group.is_newest(host) {
            return;
        }
        // A revision that was withdrawn while on trial stays unproved for as long as it runs.
        let is_fallback = self.group.is_fallback(host);
        hosted.on_trial = !is_fallback && host.services.iter().any(|service| service.on_trial);
        let referred = |Referral { hub_partition, sequence_number, .. }: &Referral| Referred {
            hub_partition: hub_partition.clone(),
            sequence_number: *sequence_number,
        };
        hosted.referred = self.group.referrals(&hosted.name).iter().filter(|_| is_fallback).map(referred).collect();
        // The newest revision may have another name for the only service type, which the service then does not name.
        if !host.endpoints.iter().any(|endpoint| Some(&endpoint.service_type) == hosted.service_type.as_ref()) {
            let names_none = self.group.member(&hosted.name).is_some_and(|it| it.service.spec.service_type.is_none());
            let only = host
                .endpoints
                .first()
                .filter(|_| names_none && host.endpoints.len() == 1)
                .map(|it| it.service_type.clone());
            hosted.service_type = before.and_then(|it| it.service_type.clone()).or(only).or(hosted.service_type.take());
        }
    }
}
