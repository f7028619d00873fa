//! An attached link: transfers in, and credit and settlements out.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use serde_amqp::Value;

use super::{
    connection::{self, Connection},
    error::Error,
};
use crate::{
    adapters::amqp::{
        event,
        frame::{self, described, malformed},
        transfer::{Assembly, Transfer},
    },
    rules::event::Event,
    worker::memory::{Account, Charge},
};

/// Ours, for the link's session.
pub const CHANNEL: u16 = 1;
/// Credit is the only bound.
pub const WINDOW: u32 = u32::MAX;

pub struct Receiving {
    connection: Connection,
    /// The hub's number for the session.
    channel: u16,
    /// These two wrap around.
    next_transfer: u32,
    delivery_count: u32,
    credit: u32,
    assembly: Assembly,
    /// The delivery that is coming, unless the hub has settled it.
    coming: Option<u32>,
    /// The first and the last that have come and are not settled.
    unsettled: Option<(u32, u32)>,
}

impl Receiving {
    pub fn new(connection: Connection, channel: u16, next_transfer: u32, delivery_count: u32) -> Self {
        let assembly = Assembly::default();
        Self { connection, channel, next_transfer, delivery_count, credit: 0, assembly, coming: None, unsettled: None }
    }

    /// Counts each transfer in `frames`.
    pub async fn next(
        &mut self,
        account: &Arc<Account>,
        prefetch: u32,
        frames: &AtomicU64,
    ) -> Result<(Box<Event>, Charge), Error> {
        loop {
            if self.credit + (prefetch / 8).max(1) <= prefetch {
                self.give_credit(prefetch);
            }
            let Some(frame) = self.connection.frames.buffered()? else {
                self.settle();
                self.connection.read_more().await?;
                continue;
            };
            let Some(transfer) = Transfer::of(&frame).filter(|transfer| transfer.channel == self.channel) else {
                let asks_for_echo =
                    |it: frame::Frame| it.code == frame::FLOW && it.channel == self.channel && it.flag(9);
                if connection::parse(&frame.freeze())?.is_some_and(asks_for_echo) {
                    self.give_credit(self.credit);
                }
                continue;
            };
            frames.fetch_add(1, Ordering::Relaxed);
            self.count(&transfer);
            if let Some((message, charge)) = self.assembly.add(&transfer, account).await {
                let event = event::decode(message).ok_or_else(|| malformed("an event has no position"))?;
                return Ok((Box::new(event), charge));
            }
        }
    }

    fn count(&mut self, transfer: &Transfer<'_>) {
        self.next_transfer = self.next_transfer.wrapping_add(1);
        self.coming = self.coming.or(transfer.delivery).filter(|_| !transfer.is_settled);
        if transfer.is_last() {
            (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(1), self.credit.saturating_sub(1));
            if let Some(id) = self.coming.take() {
                self.unsettled = Some((self.unsettled.map_or(id, |(first, _)| first), id));
            }
        }
    }

    fn give_credit(&mut self, credit: u32) {
        self.credit = credit;
        self.connection.send(
            CHANNEL,
            frame::FLOW,
            flow(self.next_transfer, WINDOW, 0, self.delivery_count, credit),
            &[],
        );
    }

    /// It means nothing to a hub, which keeps its events either way.
    fn settle(&mut self) {
        if let Some((first, last)) = self.unsettled.take() {
            self.connection.send(CHANNEL, frame::DISPOSITION, accepted(first, last), &[]);
        }
    }
}

/// The fields of a flow, in a session in which we have sent no transfer.
pub fn flow(next_transfer: u32, window: u32, handle: u32, delivery_count: u32, credit: u32) -> Vec<Value> {
    [next_transfer, window, 0, window, handle, delivery_count, credit].map(Value::from).into()
}

/// The fields of a disposition.
pub fn accepted(first: u32, last: u32) -> Vec<Value> {
    vec![true.into(), first.into(), last.into(), true.into(), described(frame::ACCEPTED, Value::List(Vec::new()))]
}
