//! A TCP proxy that can fail as networks do.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::RUNTIME;

#[derive(Clone, Default)]
struct Faults {
    cut: CancellationToken,
    silent: CancellationToken,
    throttled: Arc<AtomicBool>,
    refusing: bool,
    detour: Option<SocketAddr>,
}

pub struct Proxy {
    pub address: SocketAddr,
    faults: Arc<Mutex<Faults>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind((target.ip(), 0))).unwrap();
        let (address, faults) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(Faults::default())));
        let shared = faults.clone();
        let accept = async move {
            while let Ok((client, _)) = listener.accept().await {
                let faults = shared.lock().clone();
                let target = faults.detour.unwrap_or(target);
                if !faults.refusing {
                    tokio::spawn(async move { faults.cut.run_until_cancelled(carry(client, target, &faults)).await });
                }
            }
        };
        Self { address, faults, _task: AbortOnDropHandle::new(RUNTIME.spawn(accept)) }
    }

    /// Drops the connections that there are.
    pub fn cut(&self) {
        std::mem::take(&mut self.faults.lock().cut).cancel();
    }

    /// The connections that there are stay open and carry nothing more.
    pub fn silence(&self) {
        std::mem::take(&mut self.faults.lock().silent).cancel();
    }

    /// To 5 KB a second on each connection.
    pub fn throttle(&self, throttled: bool) {
        self.faults.lock().throttled.store(throttled, Ordering::Relaxed);
    }

    pub fn divert(&self, to: Option<SocketAddr>) {
        self.faults.lock().detour = to;
        self.cut();
    }

    pub fn refuse(&self, refusing: bool) {
        self.faults.lock().refusing = refusing;
        self.cut();
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, faults: &Faults) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let both = futures::future::try_join(copy(from_client, to_server, faults), copy(from_server, to_client, faults));
    match faults.silent.run_until_cancelled(both).await {
        Some(result) => result.map(drop),
        None => std::future::pending().await,
    }
}

async fn copy(mut from: tcp::ReadHalf<'_>, mut to: tcp::WriteHalf<'_>, faults: &Faults) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut most = buffer.len();
        if faults.throttled.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            most = 500;
        }
        match from.read(&mut buffer[..most]).await? {
            0 => return to.shutdown().await,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
