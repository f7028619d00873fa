//! An open AMQP connection, kept alive by heartbeats in both directions.

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use serde_amqp::Value;
use tokio::{
    io::{AsyncWriteExt, ReadHalf, WriteHalf},
    sync::mpsc,
    time::timeout,
};

use super::error::Error;
use crate::adapters::{
    amqp::{
        frame::{self, Frame, malformed, symbol},
        frames::Frames,
        wire::{self, Route, Wire},
    },
    azure::target::DEADLINE,
};

/// The hub is asked for a sign of life this often, and is given twice as long.
const IDLE: Duration = Duration::from_secs(60);
const CAPABILITY: &str = "com.microsoft.georeplication";

pub struct Connection {
    pub frames: Frames<ReadHalf<Wire>>,
    outgoing: mpsc::UnboundedSender<BytesMut>,
}

impl Connection {
    /// `hostname` is the namespace's, wherever the route leads.
    pub async fn open(route: &Route, hostname: &str) -> Result<Self, Error> {
        let (input, mut output) = tokio::io::split(wire::connect(route).await?);
        let mut frames = Frames::new(input);
        exchange_headers(frame::SASL_HEADER, &mut frames, &mut output).await?;
        expect(frame::SASL_MECHANISMS, &mut frames).await?;
        let anonymous = vec![symbol("ANONYMOUS"), Value::Null, hostname.into()];
        write(&mut output, &encode(0, frame::SASL_INIT, anonymous, &[])).await?;
        if expect(frame::SASL_OUTCOME, &mut frames).await?.uint(0) != Some(0) {
            return Err(io::Error::other("it refuses SASL ANONYMOUS").into());
        }
        exchange_headers(frame::AMQP_HEADER, &mut frames, &mut output).await?;
        write(&mut output, &encode(0, frame::OPEN, open(hostname), &[])).await?;
        let idle = expect(frame::OPEN, &mut frames).await?.uint(4).filter(|millis| *millis > 0);
        let heartbeat = idle.map_or(IDLE, |millis| Duration::from_millis((millis / 2).max(100).into()));

        let (outgoing, to_write) = mpsc::unbounded_channel();
        tokio::spawn(keep_writing(output, to_write, heartbeat));
        Ok(Self { frames, outgoing })
    }

    /// A write that fails shows as the end of what is read.
    pub fn send(&self, channel: u16, code: u64, fields: Vec<Value>, payload: &[u8]) {
        let _ = self.outgoing.send(encode(channel, code, fields, payload));
    }

    pub async fn read_more(&mut self) -> io::Result<()> {
        let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it has fallen silent");
        timeout(2 * IDLE, self.frames.read_more()).await.map_err(silent)?
    }

    /// It must be the only one.
    pub async fn end_session(&mut self, channel: u16) -> Result<(), Error> {
        self.send(channel, frame::END, Vec::new(), &[]);
        while Frame::parse(&self.frames.next().await?.slice(4..))?.is_none_or(|frame| frame.code != frame::END) {}
        Ok(())
    }

    /// Passes over heartbeats.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        loop {
            if let Some(frame) = parse(&self.frames.next().await?)? {
                return Ok(frame);
            }
        }
    }

    /// Passes over frames of other kinds.
    pub async fn expect(&mut self, code: u64) -> Result<Frame, Error> {
        expect(code, &mut self.frames).await
    }
}

/// A frame that has its size. Fails if it ends the link, and is `None` for a heartbeat.
pub fn parse(frame: &Bytes) -> Result<Option<Frame>, Error> {
    let frame = Frame::parse(&frame.slice(4..))?;
    frame.as_ref().and_then(Error::of).map_or(Ok(frame), Err)
}

async fn expect(code: u64, frames: &mut Frames<ReadHalf<Wire>>) -> Result<Frame, Error> {
    loop {
        if let Some(frame) = parse(&frames.next().await?)?.filter(|frame| frame.code == code) {
            return Ok(frame);
        }
    }
}

fn open(hostname: &str) -> Vec<Value> {
    let version = env!("CARGO_PKG_VERSION");
    let properties = [
        ("user-agent", &*format!("penstock/{version}")),
        ("version", version),
        ("platform", std::env::consts::OS),
        ("product", "penstock"),
    ];
    vec![
        uuid::Uuid::new_v4().to_string().into(),
        hostname.into(),
        frame::MAX_SIZE.into(),
        255_u16.into(),
        (IDLE.as_millis() as u32).into(),
        Value::Null,
        Value::Null,
        Value::Null,
        Value::Array(vec![symbol(CAPABILITY)].into()),
        Value::Map(properties.into_iter().map(|(name, value)| (symbol(name), Value::from(value))).collect()),
    ]
}

async fn exchange_headers(
    header: &[u8],
    frames: &mut Frames<ReadHalf<Wire>>,
    output: &mut WriteHalf<Wire>,
) -> io::Result<()> {
    write(output, header).await?;
    if frames.next().await? == header { Ok(()) } else { Err(malformed("the protocol header")) }
}

fn encode(channel: u16, code: u64, fields: Vec<Value>, payload: &[u8]) -> BytesMut {
    let mut bytes = BytesMut::new();
    frame::write(&mut bytes, channel, code, fields, payload);
    bytes
}

async fn write(output: &mut WriteHalf<Wire>, bytes: &[u8]) -> io::Result<()> {
    timeout(DEADLINE, async { output.write_all(bytes).await.and(output.flush().await) }).await?
}

/// It is a task of its own, because a reader whose handler is slow does not come by for a long time.
async fn keep_writing(
    mut output: WriteHalf<Wire>,
    mut to_write: mpsc::UnboundedReceiver<BytesMut>,
    heartbeat: Duration,
) -> io::Result<()> {
    loop {
        match timeout(heartbeat, to_write.recv()).await {
            Ok(Some(bytes)) => write(&mut output, &bytes).await?,
            Ok(None) => return write(&mut output, &encode(0, frame::CLOSE, Vec::new(), &[])).await,
            Err(_) => write(&mut output, frame::EMPTY).await?,
        }
    }
}
