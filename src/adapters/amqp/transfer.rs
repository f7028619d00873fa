//! The frames that carry a message, and putting them together within the memory budget.

use std::{borrow::Cow, sync::Arc};

use super::{
    frame, section,
    value::{self, Value},
};
use crate::worker::memory::{Account, Charge};

/// For a footer after the section whose size is known.
const SLACK: usize = 1024;

pub struct Transfer<'a> {
    pub channel: u16,
    /// Only a message's first frame need have it.
    pub delivery: Option<u32>,
    pub is_settled: bool,
    more: bool,
    is_aborted: bool,
    payload: &'a [u8],
}

impl<'a> Transfer<'a> {
    /// `None` if the frame, which has its size, is something else.
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        let [_, _, _, _, offset @ 2..=255, 0, high, low, ..] = *frame else { return None };
        let mut payload = frame.get(usize::from(offset) * 4..)?;
        let Value::Described(performative) = value::read(&mut payload)? else { return None };
        let (Value::Unsigned(frame::TRANSFER), Value::List(fields)) =
            (performative.descriptor()?, performative.value()?)
        else {
            return None;
        };
        let channel = u16::from_be_bytes([high, low]);
        let mut transfer = Self { channel, delivery: None, is_settled: false, more: false, is_aborted: false, payload };
        for (index, field) in fields.enumerate() {
            match (index, field?) {
                (1, Value::Unsigned(id)) => transfer.delivery = id.try_into().ok(),
                (4, Value::Bool(flag)) => transfer.is_settled = flag,
                (5, Value::Bool(flag)) => transfer.more = flag,
                (9, Value::Bool(flag)) => transfer.is_aborted = flag,
                _ => {}
            }
        }
        Some(transfer)
    }

    pub fn is_last(&self) -> bool {
        !self.more || self.is_aborted
    }
}

/// The message that is coming on a link.
#[derive(Default)]
pub struct Assembly {
    bytes: Vec<u8>,
    charge: Option<Charge>,
}

impl Assembly {
    /// What the message will come to at least, with this frame.
    pub fn least_size(&self, transfer: &Transfer<'_>) -> usize {
        match self.bytes.len() {
            0 if transfer.more => section::least_size(transfer.payload),
            earlier => earlier + transfer.payload.len(),
        }
    }

    /// Waits for room. Returns the message once it is whole.
    pub async fn add<'a>(
        &mut self,
        transfer: &Transfer<'a>,
        account: &Arc<Account>,
    ) -> Option<(Cow<'a, [u8]>, Charge)> {
        if transfer.is_aborted {
            *self = Self::default();
            return None;
        }
        if self.bytes.is_empty() && self.charge.is_none() && !transfer.more {
            return Some((transfer.payload.into(), account.charge(transfer.payload.len()).await));
        }
        let size = self.bytes.len() + transfer.payload.len();
        if self.charge.as_ref().is_none_or(|charge| charge.bytes() < size) {
            self.make_room(transfer, size, account).await;
        }
        self.bytes.extend_from_slice(transfer.payload);
        Some((self.charge.take_if(|_| !transfer.more)?, std::mem::take(&mut self.bytes)))
            .map(|(charge, bytes)| (bytes.into(), charge))
    }

    /// The room is asked for whole. Links that each held a part and waited for more could wait for each other.
    async fn make_room(&mut self, transfer: &Transfer<'_>, size: usize, account: &Arc<Account>) {
        self.charge = None;
        let most = account.memory().budget.to_lend() as usize;
        let room = if size > most {
            // A size that is only claimed may be a lie, so it takes the bytes themselves to show that they do not fit.
            size.max(section::least_size(&std::mem::take(&mut self.bytes)))
        } else if self.bytes.is_empty() {
            most.min(self.least_size(transfer) + SLACK)
        } else {
            most.min(2 * size)
        };
        self.charge = Some(account.charge(room).await);
        self.bytes.reserve_exact(room.saturating_sub(self.bytes.len()));
    }
}
