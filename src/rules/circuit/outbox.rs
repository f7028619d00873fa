//! The notices that wait in a Circuit's status. Each is written with its transition, so no restart can lose it.

use jiff::Timestamp;

use crate::api::{Channel, CircuitSpec, CircuitStatus, Notice};

/// While a channel is down, no more than this many wait for it.
const CAPACITY: usize = 50;

/// Adds a notice if the step from `before` was a transition, and drops those that have nowhere left to go.
pub fn post(spec: &CircuitSpec, before: &CircuitStatus, status: &mut CircuitStatus, now: Timestamp) {
    let created = status.reason == crate::api::CircuitReason::Created;
    if status.transition != before.transition && !created {
        let CircuitStatus { transition, state, reason, .. } = *status;
        let (message, opening) = (status.message.clone(), status.opening.as_ref().map(|opening| opening.transition));
        status.outbox.push(Notice {
            transition,
            time: now,
            state,
            reason,
            message,
            opening,
            pending: Channel::ALL.into(),
        });
    }
    let is_set = |channel: &Channel| match channel {
        Channel::Event => true,
        Channel::Webhook => spec.notices.as_ref().is_some_and(|notices| notices.webhook.is_some()),
        Channel::Mail => spec.notices.as_ref().is_some_and(|notices| notices.mail.is_some()),
    };
    status.outbox.iter_mut().for_each(|notice| notice.pending.retain(is_set));
    status.outbox.retain(|notice| !notice.pending.is_empty());
    status.outbox.drain(..status.outbox.len().saturating_sub(CAPACITY));
}
