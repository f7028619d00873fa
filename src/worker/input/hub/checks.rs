//! Asking a hub about a partition without holding up its events.
//!
//! A question may wait a long time for its turn. It is asked beside the reading, which only leaves it and picks up the
//! answer.

use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::{
    api::Problem,
    rules::input::hub::PartitionInfo,
    worker::ports::{Clock, HubClient},
};

pub struct Answer {
    /// The hub's figures are no older than this.
    pub asked: Timestamp,
    pub partition: Result<PartitionInfo, Problem>,
}

/// One question at a time.
pub struct Checks {
    questions: mpsc::UnboundedSender<()>,
    answers: mpsc::UnboundedReceiver<Answer>,
    pub is_asking: bool,
}

impl Checks {
    /// The future asks the questions. It must be polled for as long as these are used, and ends when they are dropped.
    pub fn new(client: &dyn HubClient, id: &str, clock: &dyn Clock) -> (Self, impl Future<Output = ()>) {
        let ((questions, mut to_ask), (answer, answers)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let asking = async move {
            while to_ask.recv().await.is_some() {
                let _ = answer.send(Answer { asked: clock.now(), partition: client.partition(id).await });
            }
        };
        (Self { questions, answers, is_asking: false }, asking)
    }

    pub fn ask(&mut self) {
        if !std::mem::replace(&mut self.is_asking, true) {
            let _ = self.questions.send(());
        }
    }

    /// `None` if nothing has been asked.
    pub async fn answer(&mut self) -> Option<Answer> {
        let answer = if self.is_asking { self.answers.recv().await } else { None };
        self.is_asking = false;
        answer
    }
}
