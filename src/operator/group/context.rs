//! What the group controller works with.

use std::collections::BTreeMap;

use kube::Client;
use parking_lot::Mutex;

use super::{read::Sources, refusal::Streaks};
use crate::operator::shared::{events::Events, key::GroupKey, queues::Queues};

pub struct Context<'a> {
    pub client: &'a Client,
    pub sources: Sources<'a>,
    pub queues: &'a Queues,
    pub events: &'a Events,
    pub refusals: Mutex<BTreeMap<GroupKey, Streaks>>,
}
