//! A TCP proxy that can fail as networks do.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::RUNTIME;

#[derive(Clone, Default)]
struct Faults {
    cut: CancellationToken,
    silent: CancellationToken,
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
                    tokio::spawn(
                        async move { faults.cut.run_until_cancelled(carry(client, target, &faults.silent)).await },
                    );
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

    pub fn divert(&self, to: Option<SocketAddr>) {
        self.faults.lock().detour = to;
        self.cut();
    }

    pub fn refuse(&self, refusing: bool) {
        self.faults.lock().refusing = refusing;
        self.cut();
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, silent: &CancellationToken) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    match silent.run_until_cancelled(tokio::io::copy_bidirectional(&mut client, &mut server)).await {
        Some(result) => result.map(drop),
        None => std::future::pending().await,
    }
}
