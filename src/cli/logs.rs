//! `penstock logs`

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{AsyncBufReadExt, FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams},
};

use super::{
    Error, connect,
    connect::Cluster,
    terminal::{printable, say},
};
use crate::{
    adapters::kubernetes,
    api::{Circuit, LastWords, PartitionedService, WORKER_CONTAINER, names, whole_second},
    rules::{delivery::CallError, event::label},
};

const LOOK_FOR_PODS: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    service: String,
    /// Only this container: a code package, an init container, or penstock for the worker
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// How many earlier lines to show of each container that is there already
    #[arg(long, value_name = "LINES", default_value_t = 20, value_parser = clap::value_parser!(i64).range(0..))]
    tail: i64,
    /// Print what there is, and end
    #[arg(long)]
    no_follow: bool,
}

pub async fn run(args: Args, cluster: &Cluster) -> Result<(), Error> {
    let client = cluster.client().await?;
    print_what_is_kept(&client, &connect::service(&client, &args.service).await?).await?;

    let (pods, hosts) =
        (Api::<Pod>::default_namespaced(client), ListParams::default().labels(&names::service_label(&args.service)));
    let list = async || kubernetes::call("list pods", pods.list(&hosts)).await.map(|list| list.items);
    let (mut found, mut tail) = (list().await?, Some(args.tail));
    if found.is_empty() {
        eprintln!("Service {} has no pods now.", args.service);
    }
    if let Some(only) = args.container.as_ref().filter(|_| !found.is_empty())
        && !found.iter().flat_map(started).any(|(_, container)| container.name == *only)
    {
        eprintln!("No container named {only} has started; the worker's is named {WORKER_CONTAINER}.");
    }
    let (mut begun, mut broken, mut streams) = (BTreeSet::new(), BTreeMap::new(), FuturesUnordered::new());
    loop {
        for (pod, container) in
            found.iter().flat_map(started).filter(|(_, it)| args.container.as_ref().is_none_or(|only| *only == it.name))
        {
            let key = (pod.clone(), container.name.clone(), container.restart_count);
            let since_time = broken.remove(&key);
            if begun.insert(key.clone()) || since_time.is_some() {
                let container = Some(container.name.clone());
                let params = LogParams {
                    container,
                    follow: !args.no_follow,
                    tail_lines: tail,
                    since_time,
                    ..LogParams::default()
                };
                streams.push(print_log(&pods, pod, params).map(|ended| (key, ended)));
            }
        }
        let print = async {
            while let Some((key, ended)) = streams.next().await {
                broken.extend(ended?.map(|time| (key, time)));
            }
            Ok::<_, Error>(())
        };
        if args.no_follow {
            return print.await;
        }
        let (printed, ()) = tokio::join!(tokio::time::timeout(LOOK_FOR_PODS, print), tokio::time::sleep(LOOK_FOR_PODS));
        printed.unwrap_or(Ok(()))?;
        // Someone who watches an incident should not have to start again.
        (found, tail) = (list().await.unwrap_or(found), None);
    }
}

/// The containers that have a log, with the pod's name.
fn started(pod: &Pod) -> impl Iterator<Item = (String, &ContainerStatus)> {
    let all =
        pod.status.iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses).flatten());
    all.filter(|container| container.container_id.is_some()).map(|container| (pod.name_any(), container))
}

/// Gives the time from which to go on, if the log has broken off. Fails only if nothing more can be printed.
async fn print_log(pods: &Api<Pod>, pod: String, params: LogParams) -> Result<Option<Timestamp>, Error> {
    let mut printed_to = params.since_time.unwrap_or_else(Timestamp::now);
    let name = format!("{pod}/{}", params.container.as_deref().unwrap_or_default());
    let mut log = match kubernetes::call(format!("read the log of {name}"), pods.log_stream(&pod, &params)).await {
        Ok(log) => Box::pin(log),
        Err(error) => {
            if params.since_time.is_none() {
                eprintln!("warning: {error}");
            }
            return Ok(Some(printed_to));
        }
    };
    let mut line = Vec::new();
    loop {
        match log.read_until(b'\n', &mut line).await {
            Ok(0) => return Ok(None),
            Ok(_) => say(format!("[{name}] {}", printable(String::from_utf8_lossy(&line).trim_end())))?,
            Err(error) => {
                eprintln!("warning: the log of {name} has broken off: {error}");
                return Ok(Some(printed_to));
            }
        }
        printed_to = Timestamp::now();
        line.clear();
    }
}

/// What outlasts the pods.
async fn print_what_is_kept(client: &Client, service: &PartitionedService) -> Result<(), Error> {
    for (container, words) in
        connect::rollout(client, service).await?.into_iter().flat_map(|rollout| rollout.last_words)
    {
        let LastWords { pod, revision, time, exit_code, reason, text } = words;
        say(format!(
            "[{pod}/{container}] crashed at {time}, revision {revision}: {}, exit code {exit_code}",
            printable(&reason)
        ))?;
        text.lines().try_for_each(|line| say(format!("[{pod}/{container}]   {}", printable(line))))?;
    }
    let circuits = connect::list::<Circuit>(client, false).await?;
    for circuit in circuits.iter().filter(|circuit| circuit.metadata.name == service.circuit_name()) {
        for failure in circuit.status.iter().flat_map(|status| &status.last_failures) {
            let (time, error) = (whole_second(failure.time), printable(&CallError::from(failure).to_string()));
            let place = printable(&format!(
                "{} {} {}, event {}",
                failure.service,
                failure.input,
                failure.hub_partition,
                label(failure.sequence_number, None)
            ));
            say(format!("[circuit {}] {time} {place}: {error}", circuit.name_any()))?;
        }
    }
    Ok(())
}
