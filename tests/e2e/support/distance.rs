//! A proxy that puts a server at a distance, and may add TLS.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::BytesMut;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{RUNTIME, local::LOOPBACK, setting};

/// How many reads, of up to 256 KiB each, may be on their way. They stand for a TCP window that is no bottleneck.
const WINDOW: usize = 256;

pub struct Distant {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Distant {
    /// What the server says is held back for the whole round trip.
    pub fn new(server: SocketAddr, round_trip: Duration, tls: bool) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind((LOOPBACK, 0))).unwrap();
        let (address, tls) = (listener.local_addr().unwrap(), tls.then(acceptor));
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                let tls = tls.clone();
                tokio::spawn(async move {
                    client.set_nodelay(true)?;
                    match tls {
                        Some(tls) => carry(tls.accept(client).await?, server, round_trip).await,
                        None => carry(client, server, round_trip).await,
                    }
                });
            }
        };
        Self { address, _task: AbortOnDropHandle::new(RUNTIME.spawn(accept)) }
    }
}

fn acceptor() -> TlsAcceptor {
    let file = |name| format!("{}/{name}", setting("PENSTOCK_TEST_TLS"));
    let (chain, key) =
        (CertificateDer::from_pem_file(file("server.pem")), PrivateKeyDer::from_pem_file(file("server.key")));
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![chain.unwrap()], key.unwrap());
    Arc::new(config.unwrap()).into()
}

async fn carry(client: impl AsyncRead + AsyncWrite, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), server.split());
    let (send, mut on_the_way) = mpsc::channel(WINDOW);
    let read = async move {
        let mut bytes = BytesMut::with_capacity(256 << 10);
        while from_server.read_buf(&mut bytes).await? > 0
            && send.send((Instant::now() + delay, bytes.split())).await.is_ok()
        {
            bytes.reserve(64 << 10);
        }
        io::Result::Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = on_the_way.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to_client.write_all(&bytes).await.and(to_client.flush().await)?;
        }
        Ok(())
    };
    tokio::select! {
        result = tokio::io::copy(&mut from_client, &mut to_server) => result.map(drop),
        result = futures::future::try_join(read, write) => result.map(drop),
    }
}
