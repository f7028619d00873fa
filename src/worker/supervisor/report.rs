//! What the supervisor says of its readers.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::Supervisor;
use crate::api::{ReaderReport, Report, ServiceReport};

/// The figures of event time change with every event, and each report is a write to the API server.
const FIGURES_INTERVAL: Duration = Duration::from_secs(10);

impl Supervisor {
    /// Returns when to look again.
    pub(super) fn refresh_figures(&mut self, now: Timestamp) -> Option<Timestamp> {
        let state = self.board.state.lock();
        let figures: BTreeMap<_, _> =
            state.counts.keys().filter_map(|name| Some((name.clone(), state.event_time(name, now, false)?))).collect();
        let moving = figures != self.figures || figures.values().any(|figures| figures.held > 0);
        if moving && now >= self.figures_due {
            (self.figures, self.figures_due) = (figures, now + FIGURES_INTERVAL);
        }
        moving.then_some(self.figures_due)
    }

    pub(super) fn report(&self, now: Timestamp) -> Report {
        let state = self.board.state.lock();
        let mut services = BTreeMap::new();
        for (service, endpoint) in &self.assignment.services {
            let breaker = service.processing.as_ref().and_then(|p| state.breakers.get(&p.circuit.name));
            let report = ServiceReport {
                name: service.name.clone(),
                listening: endpoint.as_ref().is_some_and(|endpoint| self.open_ports.contains_key(&endpoint.port)),
                replays: self.replays.report(service),
                event_time: self.figures.get(&service.name).copied(),
                calls: breaker.and_then(|breaker| breaker.report(&service.name, now)),
                ..ServiceReport::default()
            };
            services.insert(service.name.clone(), report);
        }
        for ((id, reader), (job, _)) in state.readers.iter().zip(self.jobs.values()) {
            let leaving = || ServiceReport { name: id.service.clone(), ..ServiceReport::default() };
            let reports = job.parts.iter().enumerate().map(|(index, part)| ReaderReport {
                grant: part.grant.clone(),
                settled: reader.settled,
                stall: reader.stall(index).cloned(),
            });
            services.entry(id.service.clone()).or_insert_with(leaving).readers.extend(reports);
        }
        self.lifecycles.amend(&mut services);
        for (service, grant) in self.lifecycles.engaged().chain(self.replays.engaged()) {
            let report = services
                .entry(service.clone())
                .or_insert_with(|| ServiceReport { name: service, ..ServiceReport::default() });
            if !report.readers.iter().any(|reader| reader.grant == grant) {
                report.readers.push(ReaderReport { grant, settled: false, stall: None });
            }
        }
        Report {
            observed_generation: self.assignment.generation,
            stopped: false,
            listening_since: self.open_ports.values().max().copied(),
            services: services.into_values().collect(),
        }
    }
}
