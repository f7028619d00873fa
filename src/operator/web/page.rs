//! The pages. The templates escape all that they are given.

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::plot;
use crate::{
    api::{Circuit, CircuitState, Reason},
    operator::shared::key::Key,
    rules::delivery::CallError,
};

pub struct Row {
    pub name: String,
    pub ready: String,
    pub backlog: Result<i64, Reason>,
}

fn frame(title: &str, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (body) }
        }
    }
}

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn refusal(why: &str) -> Markup {
    frame(
        "Penstock",
        &html! {
            h1 { (why) }
            p { "See the state with " code { "kubectl get circuits" } ", and change it with " code { "penstock circuit" } "." }
        },
    )
}

pub fn closed(key: &Key) -> Markup {
    frame(
        &format!("Circuit {key} is closing"),
        &html! {
            h1 { "Circuit " (key) " is closing" }
            p { "Its services start again from their checkpoints. If their calls still fail, it opens again and sends a new link." }
        },
    )
}

pub fn circuit(key: &Key, circuit: &Circuit, services: &[Row]) -> Markup {
    let (spec, status) = (&circuit.spec, circuit.status.clone().unwrap_or_default());
    let state = format!("{:?}", status.state);
    frame(
        &format!("Circuit {key} is {state}"),
        &html! {
            h1 { "Circuit " (key) " is " span.state { (state) } }
            @if let Some(opening) = &status.opening {
                p { "It opened at " (time(opening.time)) ": " (opening.message) }
            }
            p.quiet {
                @if status.failed_probes > 0 { "Failed probes so far: " (status.failed_probes) ". " }
                @match status.next_probe {
                    Some(next) => { "The next probe is at " (time(next)) "." }
                    None if status.state == CircuitState::HalfOpen => "It is being probed now.",
                    None => "It stays open until someone closes it.",
                }
            }
            form method="post" {
                button { "Close the circuit" }
                span.quiet { "The services below start again from their checkpoints." }
            }

            h2 { "Services" }
            div.wide { table #services {
                tr { th { "Service" } th { "Ready replicas" } th { "Events waiting" } }
                @for service in services {
                    tr {
                        td { (service.name) }
                        td { (service.ready) }
                        td { @match service.backlog { Ok(count) => (count), Err(reason) => { "unknown: " (reason) } } }
                    }
                }
            } }

            @if let Some(opening) = &status.opening {
                h2 { "Failures in the " (spec.window) " before it opened" }
                (plot(spec, &status.window, opening.time))
            }

            @if !status.last_failures.is_empty() {
                h2 { "Last errors" }
                div.wide { table #errors {
                    tr { th { "Time" } th { "Service" } th { "Input / hub partition" } th { "Event" } th { "Error" } }
                    @for failure in status.last_failures.iter().rev() {
                        tr {
                            td { (time(failure.time)) }
                            td { (failure.service) }
                            td { (failure.input) " / " (failure.hub_partition) }
                            td { (failure.sequence_number) }
                            td.text { (CallError::from(failure)) }
                        }
                    }
                } }
            }
        },
    )
}
