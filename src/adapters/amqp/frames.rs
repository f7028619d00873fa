//! Cutting what a connection brings into frames.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::frame::{self, malformed};

/// A read grows while the connection fills it, so that a thousand quiet ones take little memory.
const LEAST_READ: usize = 4 << 10;
const MOST_READ: usize = 128 << 10;
const HEADER: usize = 8;

pub struct Frames<R> {
    input: R,
    buffer: BytesMut,
    read_size: usize,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: BytesMut::new(), read_size: LEAST_READ }
    }

    /// A whole frame with its size, or a protocol header, if one has been read.
    pub fn buffered(&mut self) -> io::Result<Option<BytesMut>> {
        let size = match self.buffer.first_chunk() {
            None => return Ok(None),
            Some(b"AMQP") => HEADER,
            Some(size) => u32::from_be_bytes(*size) as usize,
        };
        if !(HEADER..=2 * frame::MAX_SIZE as usize).contains(&size) {
            return Err(malformed("a frame's size"));
        }
        Ok((self.buffer.len() >= size).then(|| self.buffer.split_to(size)))
    }

    pub async fn read_more(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() && self.read_size == LEAST_READ {
            self.buffer = BytesMut::new();
        }
        self.buffer.reserve(self.read_size);
        let length = self.input.read_buf(&mut self.buffer).await?;
        self.read_size = (2 * length).clamp(LEAST_READ, MOST_READ);
        if length == 0 {
            Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"))
        } else {
            Ok(())
        }
    }

    pub async fn next(&mut self) -> io::Result<Bytes> {
        loop {
            match self.buffered()? {
                Some(frame) => return Ok(frame.freeze()),
                None => self.read_more().await?,
            }
        }
    }
}
