//! `penstock check`

use std::{collections::BTreeMap, path::PathBuf};

use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use super::{
    Error,
    connect::Cluster,
    terminal::{Output, say, table},
};
use crate::{
    adapters::{
        credentials::{Credentials, TOKEN_FILE},
        kubernetes,
        secrets::Secrets,
    },
    api::{
        HubPartition, PartitionedService, Problem, Reason, ServicePackage, StartAt, manifests::Manifests, one_line,
        secrets,
    },
    operator::account_name,
    rules::scaling::Standing,
    worker::{inspect, output},
};

#[derive(clap::Args)]
#[command(
    after_help = "Secrets that are not in the files are read from the cluster. Nothing is written, and no reader is disturbed."
)]
pub struct Args {
    /// Manifests: files, folders of them, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Only validate the files
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    service: String,
    problems: Vec<Problem>,
    /// What could not be checked.
    notes: Vec<String>,
    hub_partitions: Vec<Resumption>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<Reached>,
}

/// An output that would take events.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reached {
    name: String,
    partitions: usize,
    max_event_bytes: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Resumption {
    #[serde(flatten)]
    place: HubPartition,
    checkpoint: Option<i64>,
    /// Without a checkpoint.
    start_at: Option<StartAt>,
    /// Of a checkpoint that has no sequence number, if its event cannot be looked up. The lag is then an upper bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<String>,
    lag: i64,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let (all, mut findings) = (Manifests::load_by_namespace(&args.files, &cluster.namespace().await)?, Vec::new());
    let count: usize = all.values().map(|it| it.packages.len() + it.services.len() + it.circuits.len()).sum();
    if count == 0 {
        return Err(Error::Usage("the files have no ServicePackage, PartitionedService or Circuit".to_owned()));
    }
    for (namespace, manifests) in &all {
        for service in manifests.services.values() {
            let mut service = service.clone();
            service.metadata.namespace = Some(namespace.clone());
            let mut finding = references(&service, manifests);
            if !args.offline
                && let Err(problem) = connections(&service, manifests, cluster, &mut finding).await
            {
                finding.problems.push(problem);
            }
            if args.output.format.is_none() {
                print(&finding)?;
            }
            findings.push(finding);
        }
    }
    match args.output.format {
        Some(format) => say(format.write(&findings)?)?,
        None if findings.iter().all(|finding| finding.problems.is_empty()) => say(format!("Valid manifests: {count}"))?,
        None => {}
    }
    match findings.iter().filter(|finding| !finding.problems.is_empty()).count() {
        0 => Ok(()),
        failing => {
            Err(Error::Declined(format!("{failing} of {} services would not run as they should", findings.len())))
        }
    }
}

fn references(service: &PartitionedService, manifests: &Manifests) -> Finding {
    let (spec, mut finding) = (&service.spec, Finding { service: service.owner(), ..Finding::default() });
    match manifests.packages.get(&spec.package_name) {
        Some(package) => finding.problems.extend(spec.endpoint_in(&package.spec).err()),
        None => finding.notes.push(format!("ServicePackage {} is not in the files", spec.package_name)),
    }
    let absent = spec.circuit_name.iter().filter(|name| !manifests.circuits.contains_key(*name));
    finding.notes.extend(absent.map(|name| format!("Circuit {name} is not in the files")));
    finding
}

async fn connections(
    service: &PartitionedService,
    manifests: &Manifests,
    cluster: &Cluster,
    finding: &mut Finding,
) -> Result<(), Problem> {
    let Some(checkpoints) = service.spec.checkpoints.as_ref().filter(|_| !service.spec.inputs.is_empty()) else {
        return Ok(());
    };
    let (mut given, mut absent) = (BTreeMap::new(), None);
    for secret in secrets(&service.spec.inputs, &service.spec.outputs, checkpoints) {
        match secret.map(|reference| manifests.secrets.value(reference)).transpose()?.flatten().zip(secret) {
            Some((value, reference)) => drop(given.insert(reference.clone(), value)),
            None if secret.is_none() && std::env::var_os(TOKEN_FILE).is_some() => {}
            None => {
                absent =
                    Some(secret.map_or("the workload identity's token".to_owned(), |it| format!("Secret {}", it.name)))
            }
        }
    }
    let mut credentials = Credentials::given(given).or_token_file();
    if let Some(absent) = absent {
        let client = cluster.client().await.map_err(|_| {
            Reason::SecretNotFound.because(format!(
                "{absent} is not in the files, and there is no cluster; add it, set KUBECONFIG, or pass --offline"
            ))
        })?;
        let (namespace, account) =
            (service.namespace().unwrap_or_default(), account(&client, service, manifests).await);
        credentials = credentials.or_secrets(Secrets::of(&client, &namespace)).or_account(&client, &namespace, account);
    }
    let mut sources = Vec::new();
    for input in &service.spec.inputs {
        let found = async {
            sources.push(inspect::inspect(&credentials, &service.owner(), input, checkpoints).await?.0);
            inspect::standings(&credentials, input, checkpoints).await
        };
        match found.await {
            Ok(standings) => standings.into_iter().for_each(|standing| finding.add(standing)),
            Err(problem) => finding.problems.push(problem.within(format!("input {}", input.name))),
        }
    }
    for spec in &service.spec.outputs {
        match output::connect(&credentials, spec, &sources).await {
            Ok(client) => {
                let (partitions, max_event_bytes) = (client.info().partitions.len(), client.info().limit);
                finding.outputs.push(Reached { name: spec.name.clone(), partitions, max_event_bytes });
                client.close().await;
            }
            Err(problem) => finding.problems.push(problem),
        }
    }
    Ok(())
}

async fn account(client: &Client, service: &PartitionedService, manifests: &Manifests) -> String {
    let (name, api) = (
        &service.spec.package_name,
        Api::<ServicePackage>::namespaced(client.clone(), &service.namespace().unwrap_or_default()),
    );
    let package = match manifests.packages.get(name) {
        Some(package) => Some(package.clone()),
        None => kubernetes::call("read the package", api.get(name)).await.ok(),
    };
    account_name(service, package.as_ref().map(|package| &package.spec))
}

impl Finding {
    fn add(&mut self, Standing { place, checkpoint, lone_offset, start_at, backlog, problem, .. }: Standing) {
        self.problems.extend(problem.map(|problem| problem.within(&place)));
        let checkpoint = checkpoint.map(|position| position.sequence);
        self.hub_partitions.push(Resumption {
            place,
            checkpoint,
            start_at: (checkpoint.is_none() && lone_offset.is_none()).then_some(start_at),
            offset: lone_offset,
            lag: backlog.events,
        });
    }
}

fn print(finding: &Finding) -> Result<(), Error> {
    let cells = |Resumption { place, checkpoint, offset, start_at, lag }: &Resumption| {
        if let Some(offset) = offset {
            return [
                place.input.clone(),
                place.id.clone(),
                format!("after offset {}", one_line(offset)),
                format!("up to {lag}"),
            ];
        }
        let resumes = match (checkpoint, start_at) {
            (Some(sequence @ 0..), _) => format!("after event {sequence}"),
            (_, None) => "at the start".to_owned(),
            (_, Some(StartAt::Checkpoint)) => "nowhere (no checkpoint)".to_owned(),
            (_, Some(StartAt::Time(time))) => format!("at {time} (no checkpoint)"),
            (_, Some(word)) => format!("at {word:?} (no checkpoint)"),
        };
        [place.input.clone(), place.id.clone(), resumes, lag.to_string()]
    };
    say(format!("Service {}", finding.service))?;
    if !finding.hub_partitions.is_empty() {
        say(format!(
            "  {}",
            table(["INPUT", "PARTITION", "RESUMES", "LAG"], finding.hub_partitions.iter().map(cells))
                .replace('\n', "\n  ")
        ))?;
    }
    for Reached { name, partitions, max_event_bytes } in &finding.outputs {
        say(format!("  output {name}: {partitions} partitions, events of up to {max_event_bytes} bytes"))?;
    }
    finding.notes.iter().try_for_each(|note| say(format!("  note: {note}")))?;
    finding.problems.iter().try_for_each(|problem| say(format!("  {problem}")))
}
