//! A connection that can carry AMQP: plain, over TLS, or over a WebSocket.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carrier {
    Plain,
    Tls,
    WebSocket,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub carrier: Carrier,
    /// As in a URL.
    pub host: String,
    pub port: Option<u16>,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Wire = Box<dyn Stream>;

pub async fn connect(Route { carrier, host, port }: &Route) -> io::Result<Wire> {
    let tcp = async |usual_port| {
        let socket = TcpStream::connect(format!("{host}:{}", port.unwrap_or(usual_port))).await?;
        socket.set_nodelay(true).map(|()| socket)
    };
    Ok(match carrier {
        Carrier::Plain => Box::new(tcp(5672).await?),
        Carrier::Tls => {
            let name = host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)?;
            Box::new(tls()?.connect(name, tcp(5671).await?).await?)
        }
        Carrier::WebSocket => {
            let address = format!("wss://{host}:{}/$servicebus/websocket/", port.unwrap_or(443));
            let socket = fe2o3_amqp_ws::WebSocketStream::connect_with_config(address, None, true).await;
            Box::new(socket.map_err(io::Error::other)?)
        }
    })
}

/// Reading the trusted certificates takes longer than a handshake, so it is done once.
fn tls() -> io::Result<TlsConnector> {
    static CONFIG: OnceLock<Arc<rustls::ClientConfig>> = OnceLock::new();
    let config = match CONFIG.get() {
        Some(config) => config,
        None => {
            let config = rustls::ClientConfig::with_platform_verifier().map_err(io::Error::other)?;
            CONFIG.get_or_init(|| Arc::new(config))
        }
    };
    Ok(config.clone().into())
}
