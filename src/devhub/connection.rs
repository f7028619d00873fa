//! One client's connection: the handshake, then frames in and out.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use bytes::BytesMut;
use futures::StreamExt;
use serde_amqp::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::codec::LengthDelimitedCodec;

use super::{
    Namespace,
    management::Permits,
    peer::Peer,
    sas::{KEY_NAME, Permit},
    session::Session,
};
use crate::adapters::amqp::{
    frame,
    frame::{AMQP_HEADER, Frame, SASL_HEADER, malformed},
};

const MIN_FRAME_SIZE: u32 = 512;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);

pub async fn serve(mut socket: TcpStream, namespace: Arc<Namespace>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let max_frame_size = MIN_FRAME_SIZE as usize;
    let mut peer = Peer { namespace, permits: Permits::default(), max_frame_size, wake: Arc::default() };
    timeout(HANDSHAKE_DEADLINE, handshake(&mut socket, &mut peer)).await??;

    let (input, mut output) = socket.split();
    let mut codec = LengthDelimitedCodec::builder();
    let mut frames = codec.length_adjustment(-4).max_frame_length(frame::MAX_SIZE as usize).new_read(input);
    let (mut sessions, mut out, wake) = (BTreeMap::<u16, Session>::new(), BytesMut::new(), peer.wake.clone());
    let (mut heartbeat, mut last_write) = (Duration::from_secs(30), Instant::now());
    loop {
        let received = tokio::select! {
            bytes = frames.next() => match bytes {
                Some(bytes) => Frame::parse(&bytes?.freeze())?,
                None => return Ok(()),
            },
            () = wake.notified() => None,
            () = sleep_until(last_write + heartbeat) => {
                out.extend_from_slice(frame::EMPTY);
                None
            }
        };
        match received {
            Some(open) if open.code == frame::OPEN => {
                peer.max_frame_size = open.uint(2).unwrap_or(u32::MAX).clamp(MIN_FRAME_SIZE, frame::MAX_SIZE) as usize;
                if let Some(idle) = open.uint(4).filter(|millis| *millis > 0) {
                    heartbeat = heartbeat.min(Duration::from_millis((idle / 2).max(100).into()));
                }
                let fields = vec!["penstock-hub".into(), Value::Null, frame::MAX_SIZE.into(), 4999_u16.into()];
                frame::write(&mut out, 0, frame::OPEN, fields, &[]);
            }
            Some(begin) if begin.code == frame::BEGIN => {
                sessions.insert(begin.channel, Session::begin(&begin, &mut out));
            }
            Some(end) if end.code == frame::END => {
                sessions.remove(&end.channel);
                frame::write(&mut out, end.channel, frame::END, vec![Value::Null], &[]);
            }
            Some(close) if close.code == frame::CLOSE => {
                frame::write(&mut out, 0, frame::CLOSE, vec![Value::Null], &[]);
                return output.write_all(&out).await;
            }
            Some(frame) => {
                if let Some(session) = sessions.get_mut(&frame.channel) {
                    session.receive(&frame, &mut peer, &mut out)?;
                }
            }
            None => {}
        }
        for session in sessions.values_mut() {
            if session.send(&peer, &mut out) {
                wake.notify_one();
            }
        }
        if !out.is_empty() {
            output.write_all_buf(&mut out).await?;
            last_write = Instant::now();
        }
    }
}

async fn handshake(socket: &mut TcpStream, peer: &mut Peer) -> io::Result<()> {
    let mut header = [0; 8];
    socket.read_exact(&mut header).await?;
    if header == *SASL_HEADER {
        authenticate(socket, peer).await?;
        socket.read_exact(&mut header).await?;
    }
    socket.write_all(AMQP_HEADER).await?;
    match header == *AMQP_HEADER {
        true => Ok(()),
        false => Err(malformed("the protocol header; this hub has no TLS, so add UseDevelopmentEmulator=true")),
    }
}

/// PLAIN carries the key itself. With the other mechanisms a token follows over `$cbs`.
async fn authenticate(socket: &mut TcpStream, peer: &mut Peer) -> io::Result<()> {
    let mut out = BytesMut::from(&SASL_HEADER[..]);
    let mechanisms = Vec::from(["ANONYMOUS", "PLAIN", "MSSBCBS"].map(frame::symbol));
    frame::write(&mut out, 0, frame::SASL_MECHANISMS, vec![Value::Array(mechanisms.into())], &[]);
    socket.write_all_buf(&mut out).await?;

    let size = socket.read_u32().await?.checked_sub(4).filter(|size| *size <= frame::MAX_SIZE);
    let mut bytes = vec![0; size.ok_or_else(|| malformed("a frame's size"))? as usize];
    socket.read_exact(&mut bytes).await?;
    let init = Frame::parse(&bytes.into())?.filter(|frame| frame.code == frame::SASL_INIT);
    let init = init.ok_or_else(|| malformed("the SASL exchange"))?;
    let plain = frame::text(init.field(0)) == Some("PLAIN");
    let gives =
        |key: &String| frame::text(init.field(1)).is_some_and(|it| it.ends_with(&format!("\0{KEY_NAME}\0{key}")));
    let refused = plain && !peer.namespace.settings.keys.read().iter().any(gives);
    frame::write(&mut out, 0, frame::SASL_OUTCOME, vec![u8::from(refused).into()], &[]);
    socket.write_all_buf(&mut out).await?;
    if refused {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    if plain {
        peer.permits.add(Permit { hub: String::new(), expires: i64::MAX });
    }
    Ok(())
}
