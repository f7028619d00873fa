//! The step that takes the feeds' events through their filters to the dispatcher, which orders them.

use std::{future::poll_fn, sync::Arc, task::Poll, time::Instant};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use crate::{
    api::Reason,
    rules::{delivery::Dispatcher, filter::Filter},
    worker::{
        context::{Fault, ReaderContext, is_superseded},
        feed::{FeedHandle, Item},
        memory::Account,
        ports::Interruption,
        task::send_if_new,
    },
};

pub enum Arrival {
    /// With its partition.
    Item(usize, Item),
    FeedEnded(Fault),
}

pub struct Read<'a> {
    context: &'a ReaderContext,
    /// These four have one for each partition.
    items: Vec<mpsc::Receiver<Item>>,
    due: Vec<watch::Sender<Option<Timestamp>>>,
    accounts: Vec<Arc<Account>>,
    filters: Vec<Option<Filter>>,
    feeds: FuturesUnordered<BoxFuture<'static, Fault>>,
    /// Partitions are read in turn, from this one.
    turn: usize,
    /// Why the first feed to end did so.
    pub end: Option<Fault>,
}

impl<'a> Read<'a> {
    pub fn new(context: &'a ReaderContext, handles: Vec<FeedHandle>, filters: Vec<Option<Filter>>) -> Self {
        let (mut all_items, mut all_due, feeds) = (Vec::new(), Vec::new(), FuturesUnordered::new());
        let accounts = handles.iter().map(|handle| handle.account.clone()).collect();
        for (partition, FeedHandle { items, due, task, .. }) in handles.into_iter().enumerate() {
            let fault = move |ended| match ended {
                Some(Err(cause)) => Fault { partition, cause },
                _ => {
                    Fault { partition, cause: Reason::HubUnreachable.because("the client failed; reconnecting").into() }
                }
            };
            all_items.push(items);
            all_due.push(due);
            feeds.push(task.map(fault).boxed());
        }
        Self { context, items: all_items, due: all_due, accounts, filters, feeds, turn: 0, end: None }
    }

    /// An item comes only from a partition that the dispatcher wants, and not while `stopping`.
    pub async fn next(&mut self, dispatcher: &Dispatcher, stopping: bool) -> Arrival {
        let count = self.items.len();
        poll_fn(|task| {
            if let Poll::Ready(Some(fault)) = self.feeds.poll_next_unpin(task) {
                return Poll::Ready(Arrival::FeedEnded(fault));
            }
            let in_turn = (self.turn..self.turn + count).map(|index| index % count);
            for partition in in_turn.filter(|partition| !stopping && dispatcher.wants(*partition)) {
                if let Poll::Ready(Some(item)) = self.items[partition].poll_recv(task) {
                    return Poll::Ready(Arrival::Item(partition, item));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Takes the item and those that wait behind it. Returns whether the checkpoint may have changed.
    pub fn take(&mut self, partition: usize, first: Item, dispatcher: &mut Dispatcher, now: Instant) -> bool {
        let (mut next, mut may_have_changed) = (Some(first), false);
        while let Some(item) = next {
            match item {
                Item::Event(mut event, charge) => {
                    charge.keep();
                    let filter = self.filters[partition].as_mut().filter(|_| event.fault.is_none());
                    match filter.map_or(Ok(true), |filter| filter.keeps(&event)) {
                        Ok(true) => dispatcher.push(event, now),
                        Ok(false) => dispatcher.pass(&event, now),
                        Err(why) => {
                            event.fault = Some(why);
                            dispatcher.push(event, now);
                        }
                    }
                    may_have_changed = true;
                }
                Item::Progress(progress) => {
                    dispatcher.note(partition, progress, now);
                    may_have_changed = true;
                }
                Item::Tail(sequence, as_of) => dispatcher.set_tail(partition, sequence, as_of, now),
            }
            next = if dispatcher.wants_more(partition) { self.items[partition].try_recv().ok() } else { None };
        }
        self.turn = partition + 1;
        may_have_changed
    }

    /// Fails if another reader has taken over, as then nothing more may be delivered.
    pub fn feed_ended(&mut self, fault: Fault) -> Result<(), Fault> {
        if matches!(&fault.cause, Interruption::Problem(problem) if is_superseded(problem)) {
            return Err(fault);
        }
        self.context.report(fault.clone());
        self.end.get_or_insert(fault);
        Ok(())
    }

    /// Whether a feed has ended and what it read has been delivered, which the hub may no longer have.
    pub fn has_drained(&self, dispatcher: &mut Dispatcher, now: Instant) -> bool {
        let Some(Fault { partition, cause }) = self.end.as_ref().filter(|end| self.items[end.partition].is_empty())
        else {
            return false;
        };
        dispatcher.has_ended = true;
        let holds = cause.is_position_lost() && dispatcher.cut_off(*partition, now);
        let spent = dispatcher.holds_only_suspects();
        if spent && cause.is_position_lost() {
            dispatcher.abandon(*partition);
        }
        spent && !holds && !dispatcher.waits_for_outputs() && dispatcher.dead_letters().next().is_none()
    }

    /// Tells the accounts what the dispatcher holds, and the dispatcher what it may.
    pub fn settle_accounts(&self, dispatcher: &mut Dispatcher) {
        let held = dispatcher.holdings();
        let bytes = held.bytes / self.accounts.len() as u64;
        self.accounts.iter().for_each(|account| account.set_in_pipeline(bytes, held.has_suspects));
        held.state.into_iter().for_each(|bytes| self.accounts[0].set_state(bytes));
        dispatcher.keep_within(self.context.memory.share());
    }

    /// Tells the feeds when held events or open windows need to hear from them.
    pub fn ask_for_tails(&self, dispatcher: &Dispatcher) {
        if dispatcher.orderer.is_none() && self.context.job.window.is_none() {
            return;
        }
        for (partition, due) in self.due.iter().enumerate() {
            send_if_new(due, dispatcher.due(partition));
        }
    }

    /// Ends the feeds, and waits until they have closed their connections.
    pub async fn close(mut self) {
        self.items.clear();
        while self.feeds.next().await.is_some() {}
    }
}
