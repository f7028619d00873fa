//! Summaries for a person to read.

use super::summary::{CircuitSummary, Row, Summary};
use crate::{
    api::{CircuitState, Reason, one_line, whole_second},
    cli::terminal::{judged, or_dash, table},
};

/// Beyond these, the table still names each one's reason.
const STALLS_EXPLAINED: usize = 5;

fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

fn verdict(summary: &Summary) -> String {
    let reason = judged(&summary.reason, summary.ready);
    if summary.message.is_empty() { reason } else { format!("{reason}: {}", printable(&summary.message)) }
}

/// A worker writes its own reports, and a terminal obeys control characters.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn many(summaries: &[Summary], with_namespace: bool) -> String {
    let cells = |summary: &Summary| {
        [
            if with_namespace { format!("{}/{}", summary.namespace, summary.name) } else { summary.name.clone() },
            summary.replicas.clone(),
            or_dash(summary.circuit.as_ref().map(|circuit| format!("{:?}", circuit.state))),
            or_dash(summary.lag.map(|lag| lag.events)),
            or_dash(summary.lag.map(|lag| age(lag.seconds))),
            verdict(summary),
        ]
    };
    match summaries {
        [] => "No services.".to_owned(),
        _ => table(["SERVICE", "READY", "CIRCUIT", "LAG", "BEHIND", "STATUS"], summaries.iter().map(cells)),
    }
}

pub fn one(summary: &Summary) -> String {
    let mut facts = vec![("Service", format!("{}/{}", summary.namespace, summary.name)), ("Status", verdict(summary))];
    facts.extend(summary.circuit.as_ref().map(|it| ("Circuit", circuit(it))));
    let bounds = summary
        .autoscaling
        .as_ref()
        .map(|it| format!(", autoscaling from {} to {}", it.min_instances, it.max_instances));
    facts.extend(
        (!summary.replicas.is_empty())
            .then(|| ("Replicas", format!("{} ready{}", summary.replicas, bounds.unwrap_or_default()))),
    );
    facts.extend(summary.lag.map(|lag| ("Lag", format!("{} events, {} behind", lag.events, age(lag.seconds)))));
    facts.extend(summary.event_time.map(|it| {
        let (held, counts) = (it.held, it.counts);
        (
            "Event time",
            format!(
                "{held} held; {} late, {} out of order, {} early, {} missing",
                counts.late, counts.out_of_order, counts.early, counts.missing
            ),
        )
    }));
    facts.extend(summary.warnings.iter().map(|warning| ("Warning", printable(warning))));
    let mut parts = vec![
        facts.iter().map(|(name, fact)| format!("{:12}{fact}", format!("{name}:"))).collect::<Vec<_>>().join("\n"),
    ];

    if !summary.hub_partitions.is_empty() {
        parts.push(table(
            ["INPUT", "PARTITION", "OWNER", "CHECKPOINT", "LAG", "BEHIND", "STATE"],
            summary.hub_partitions.iter().map(cells),
        ));
    }
    let stalls = summary
        .hub_partitions
        .iter()
        .filter_map(|row| Some((&row.place, row.stall.as_ref().filter(|it| it.reason != Reason::Starting)?)));
    let stalls: Vec<_> = stalls
        .take(STALLS_EXPLAINED)
        .map(|(place, stall)| printable(&format!("{} {}: {stall}", place.input, place.id)))
        .collect();
    parts.extend((!stalls.is_empty()).then(|| stalls.join("\n")));
    parts.join("\n\n")
}

fn circuit(CircuitSummary { name, state, since, next_probe, last_failure }: &CircuitSummary) -> String {
    let parts = [
        Some(format!("{name} is {}", judged(&format!("{state:?}"), *state == CircuitState::Closed))),
        since.filter(|_| *state != CircuitState::Closed).map(|time| format!(" since {}", whole_second(time))),
        next_probe.map(|time| format!("; next probe at {}", whole_second(time))),
        last_failure.as_ref().map(|failure| format!("; last failure: {}", one_line(failure))),
    ];
    parts.into_iter().flatten().collect()
}

fn cells(row: &Row) -> [String; 7] {
    let state = match (&row.stall, &row.owner) {
        (Some(stall), _) => judged(&stall.reason.to_string(), stall.reason == Reason::Starting),
        (None, Some(_)) => judged("Flowing", true),
        (None, None) => "Stopped".to_owned(),
    };
    [
        row.place.input.clone(),
        one_line(&row.place.id),
        or_dash(row.owner.as_ref()),
        or_dash(row.checkpoint),
        or_dash(row.lag.map(|lag| lag.events)),
        or_dash(row.lag.map(|lag| age(lag.seconds))),
        state,
    ]
}
