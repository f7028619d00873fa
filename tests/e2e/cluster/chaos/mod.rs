//! Faults at random under steady load on a chain of two services, of which the first has state, and the promises checked
//! from outside. `make chaos` is the long run.

mod chain;
mod faults;
#[path = "../../../simulation/history.rs"]
mod history;
mod record;
mod recovery;
mod spinning;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use chain::Chain;
use faults::{Fault, Stage};
use record::Record;
use recovery::Recovery;
use spinning::CpuWatch;

use crate::support::{
    cluster::Site,
    hub::{Load, order, poison},
    json, text,
};

const PARTITIONS: usize = 8;
const HUBS: [&str; 4] = ["--hub", "orders:8", "--hub", "next:4"];

/// One event in 2,500 is poison, of either kind in turn.
fn event(n: usize) -> serde_json::Value {
    match n % 5000 {
        1000 => poison(n, 400),
        3500 => poison(n, 500),
        _ => order(n),
    }
}

fn number(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

struct Run {
    stage: Stage,
    record: Record,
    chain: Chain,
    faults: usize,
    recoveries: BTreeMap<Fault, Vec<Recovery>>,
}

impl Run {
    /// `also` come and go while the fault lasts. Returns when every hub partition flows again.
    fn suffer(&mut self, fault: Fault, also: &[Fault]) {
        let start = Instant::now();
        if !Fault::PLANNED.contains(&fault) && !self.record.allows_repeats() {
            self.record.allow_repeats();
            self.stage.shorten_the_timeout();
        }
        let cure = self.stage.inject(fault);
        for other in also {
            self.stage.inject(*other)(&self.stage);
        }
        cure(&self.stage);
        let lasted = start.elapsed().as_secs_f64();
        let recovery @ Recovery { resumed, caught_up } = recovery::wait(&self.stage, &mut self.record, fault, start);
        self.recoveries.entry(fault).or_default().push(recovery);
        self.chain.collect();
        self.faults += 1 + also.len();
        let number = self.faults;
        println!(
            "{number:4} {fault:?} {also:?} for {lasted:.1} s; resumed in {resumed:.1} s, caught up in {caught_up:.1} s"
        );
    }
}

/// Planned changes come first, while any repeat is a breach. Then `deck` is shuffled and dealt until there have been
/// so many events and faults.
fn run(site: Site, deck: &[Fault], (each_time, pause): (usize, Duration), (events, faults): (usize, usize)) {
    let seed = number("PENSTOCK_SEED", 1) as u64;
    let mut random = fastrand::Rng::with_seed(seed);
    let stage = Stage::new(site, random.fork());
    let mut run =
        Run { chain: Chain::start(&stage.site), stage, record: Record::new(), faults: 0, recoveries: BTreeMap::new() };
    let load = Load::of(&run.stage.site.hub.connection(), &["--key-field=/customer"], each_time, pause, event);
    let mut hand = Fault::PLANNED.repeat(1 + faults / 100);
    while run.faults < faults || run.record.handled < events {
        let Some(fault) = hand.pop() else {
            hand = deck.to_vec();
            random.shuffle(&mut hand);
            continue;
        };
        let count = if Fault::OF_THE_CLUSTER.contains(&fault) { 2 } else { 0 };
        let also: Vec<_> = (0..count).filter_map(|_| random.choice(Fault::OF_AZURE)).collect();
        run.suffer(fault, &also);
    }
    recovery::print_table(&run.recoveries);
    // Poison at the very end would wait for events to judge it by, and after flakiness for many.
    let loaded = load.stop();
    let sent = loaded + 200 * PARTITIONS;
    run.stage.site.hub.send_orders(loaded..sent);
    run.stage.site.store.passes(sent);
    let (figures, done) = run.record.verdict(&run.stage, sent);
    let mut totals = BTreeMap::new();
    done.iter().for_each(|n| *totals.entry(text(&order(*n)["customer"])).or_insert(0) += 1);
    assert_eq!(json!(run.stage.site.store.state()), json!(totals), "the state is not each customer's count");
    println!("seed {seed}, {} faults, {figures}; {}", run.faults, run.chain.verdict(&run.stage.site, &done));
}

#[test]
fn a_short_run_keeps_the_promises() {
    let deck = [
        Fault::KillWorker,
        Fault::KillHandler,
        Fault::FreezeWorker,
        Fault::HubDrops,
        Fault::StoreLosesReplies,
        Fault::SlowOutage,
        Fault::Flaky,
    ];
    // Debug builds pay for each send. More of them would starve the tests that run beside this one.
    let load = (40, Duration::from_millis(400));
    run(Site::with_hub(&HUBS), &deck, load, (4000, Fault::PLANNED.len() + deck.len()));
}

#[test]
#[ignore = "make chaos runs it"]
fn a_long_run_keeps_the_promises() {
    let quick = [&Fault::PLANNED[..], &Fault::EDITS, &Fault::OF_AZURE, &Fault::OF_PODS].concat();
    let deck = [&quick.repeat(2)[..], &Fault::OF_THE_CLUSTER].concat();
    let load = (50, Duration::from_millis(50));
    let site = Site::alone_with_hub(&HUBS);
    let cpu = CpuWatch::start(&site.namespace);
    run(site, &deck, load, (number("EVENTS", 1_000_000), number("FAULTS", 200)));
    cpu.verdict();
}
