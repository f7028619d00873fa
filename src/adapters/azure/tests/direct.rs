//! What a hub may do to the direct link that the local one does not.

use super::*;
use crate::adapters::amqp::{
    frame::{described, symbol},
    samples::{binary, section},
    section::DATA,
};

fn fill(hub: &Tapped, sizes: &[usize]) {
    sizes.iter().for_each(|size| hub.namespace.append("orders", section(DATA, &binary(&vec![7; *size]))));
}

fn setting(of: u64, field: usize, value: Value) -> impl Fn(u64, &mut Vec<Value>) {
    move |code, fields| {
        if code == of {
            fields[field] = value.clone();
        }
    }
}

/// In place of any refusal of a link.
fn redirecting(port: u16, address: &'static str) -> impl Fn(u64, &mut Vec<Value>) {
    move |code, fields| {
        let info = [("network-host", Value::from("127.0.0.1")), ("port", port.into()), ("address", address.into())];
        let info = Value::Map(info.into_iter().map(|(name, value)| (symbol(name), value)).collect());
        if code == frame::DETACH && fields[2] != Value::Null {
            fields[2] = described(frame::ERROR, Value::List(vec![symbol("amqp:link:redirect"), Value::Null, info]));
        }
    }
}

#[tokio::test]
async fn a_redirect_is_followed() {
    let other = Tapped::start(|_, _| {}).await;
    fill(&other, &[5]);
    let first =
        Tapped::start(redirecting(other.address.port(), "amqps://other/orders/ConsumerGroups/g/Partitions/0")).await;
    let link = attach(&first.connect("Direct").await, "moved", HubPosition::Earliest, 10).await.unwrap();
    assert_eq!(take(&*link, 1).await.unwrap()[0].body, [7; 5]);
}

#[tokio::test]
async fn redirects_without_end_are_named() {
    let port = Arc::new(std::sync::OnceLock::new());
    let own = port.clone();
    let hub = Tapped::start(move |code, fields| {
        redirecting(*own.get().unwrap(), "amqps://other/orders/ConsumerGroups/g/Partitions/moved")(code, fields);
    })
    .await;
    port.set(hub.address.port()).unwrap();
    let refusal = attach(&hub.connect("Direct").await, "moved", HubPosition::Earliest, 10).await.err().unwrap();
    assert!(refusal.message.contains("redirects again and again"), "{refusal}");
}

#[tokio::test]
async fn heartbeats_go_out_while_nobody_reads() {
    let hub = Tapped::start(setting(frame::OPEN, 4, 200_u32.into())).await;
    let _link = attach(&hub.connect("Direct").await, "0", HubPosition::Earliest, 10).await.unwrap();
    let has_three = |said: &Vec<Vec<Bytes>>| said[1].iter().filter(|frame| frame[..] == *frame::EMPTY).count() >= 3;
    tokio::time::timeout(std::time::Duration::from_secs(20), hub.said.subscribe().wait_for(has_three))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn deliveries_are_settled_if_the_hub_has_not_and_credit_follows_the_prefetch() {
    let hub = Tapped::start(setting(frame::TRANSFER, 4, false.into())).await;
    fill(&hub, &[1, 200_000, 1, 1]);
    let link = attach(&hub.connect("Direct").await, "0", HubPosition::Earliest, 2).await.unwrap();
    assert_eq!(take(&*link, 2).await.unwrap()[1].body.len(), 200_000);
    link.set_prefetch(50);

    let last = |said: &[Vec<Bytes>], code, field| {
        said[1].iter().filter_map(parse).rfind(|frame| frame.code == code && frame.channel == 1)?.uint(field)
    };
    let mut said = hub.said.subscribe();
    let settled =
        said.wait_for(|said| last(said, frame::DISPOSITION, 2) == Some(3) && last(said, frame::FLOW, 6) == Some(50));
    tokio::select! {
        result = take(&*link, 3) => panic!("there are only two more: {result:?}"),
        result = tokio::time::timeout(std::time::Duration::from_secs(20), settled) => drop(result.unwrap()),
    }
}
