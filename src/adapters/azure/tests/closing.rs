//! When either side gives up a connection of Microsoft's client, it is over for both.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::*;
use crate::{
    adapters::azure::{Producer, Routing},
    rules::emitted::Emitted,
};

/// Carries one connection to a hub, until it falls silent.
struct Line {
    address: SocketAddr,
    silent: CancellationToken,
    hung_up: tokio::task::JoinHandle<()>,
}

impl Line {
    async fn to(hub: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, silent) = (listener.local_addr().unwrap(), CancellationToken::new());
        let silence = silent.clone();
        let hung_up = tokio::spawn(async move {
            let (mut client, mut hub) = (listener.accept().await.unwrap().0, TcpStream::connect(hub).await.unwrap());
            let carried = silence.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut hub)).await;
            assert!(carried.is_none(), "the connection ended before the silence");
            let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
        });
        Self { address, silent, hung_up }
    }

    async fn ends_after(self, giving_up: impl Future<Output = ()>) -> bool {
        self.silent.cancel();
        giving_up.await;
        tokio::time::timeout(Duration::from_secs(20), self.hung_up).await.map(Result::unwrap).is_ok()
    }
}

#[tokio::test]
async fn a_reader_hangs_up_on_a_silent_hub() {
    let hub = Tapped::start(|_, _| {}).await;
    for (receiver, closes) in [("Sdk", true), ("Sdk", false), ("Direct", true), ("Direct", false)] {
        let line = Line::to(hub.address).await;
        let client = Box::new(connect(line.address, receiver).await.unwrap());
        client.info().await.unwrap();
        let give_up = async { if closes { client.close().await } else { drop(client) } };
        assert!(line.ends_after(give_up).await, "{receiver}, closes: {closes}");
    }
}

#[tokio::test]
async fn a_producer_hangs_up_on_a_silent_hub() {
    let hub = Tapped::start(|_, _| {}).await;
    for closes in [true, false] {
        let line = Line::to(hub.address).await;
        let producer = connect_producer(line.address).await.unwrap();
        producer.size_limit().await.unwrap();
        let give_up = async { if closes { producer.close().await } else { drop(producer) } };
        assert!(line.ends_after(give_up).await, "closes: {closes}");
    }
}

async fn connect_producer(address: SocketAddr) -> Result<Producer, Problem> {
    Producer::connect(&HubAccess::parse(&devhub::connection_string(address, devhub::DEFAULT_KEY)).unwrap(), "orders")
        .await
}

/// A hub that ends every connection in place of sending it the frame of that number.
async fn ending_at(hub: SocketAddr, frame: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move |mut client: TcpStream| async move {
        let mut hub = TcpStream::connect(hub).await?;
        client.set_nodelay(true).and(hub.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (from_hub, mut to_hub)) = (client.split(), hub.split());
        let inward = async {
            let mut frames = Frames::new(from_hub);
            for _ in 0..frame {
                to_client.write_all(&frames.next().await?).await?;
            }
            frames.next().await.map(drop)
        };
        tokio::select! {
            result = tokio::io::copy(&mut from_client, &mut to_hub) => result.map(drop),
            result = inward => result,
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    address
}

/// Whichever frame the hub ends the connection at, no call waits out its deadline.
async fn notices_each_end(call: impl AsyncFn(SocketAddr) -> Result<(), Problem>) {
    let hub = Tapped::start(|_, _| {}).await;
    let ended_at = async |frame| call(ending_at(hub.address, frame).await).await;
    let ends = futures::future::join_all((0..25).map(ended_at)).await;
    assert_eq!(ends.iter().position(|end| end.as_ref().is_err_and(|it| it.message.contains("no answer"))), None);
    assert!(ends[0].is_err() && ends[24].is_ok(), "{ends:#?}");
}

#[tokio::test]
async fn a_question_does_not_wait_on_a_connection_that_has_ended() {
    for receiver in ["Sdk", "Direct"] {
        notices_each_end(async |address| {
            let hub = connect(address, receiver).await?;
            hub.info().await?;
            hub.partition("0").await.map(drop)
        })
        .await;
    }
}

#[tokio::test]
async fn a_send_does_not_wait_on_a_connection_that_has_ended() {
    let event = Emitted { body: b"a".to_vec(), ..Default::default() };
    notices_each_end(async |address| {
        connect_producer(address).await?.send(&Routing::Any, std::slice::from_ref(&event)).await.map(drop)
    })
    .await;
    notices_each_end(async |address| connect_producer(address).await?.size_limit().await.map(drop)).await;
}
