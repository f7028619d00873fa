//! What a handler's process has been told that it hosts, and noticing when that process is another one.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::api::{Grant, Partition};

/// No container restarts this fast, so a look this recent is good for a call.
const FRESH: Duration = Duration::from_millis(100);

/// A replica, or one hub partition of it. Replicas sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub grant: Option<Grant>,
    pub partition: Partition,
}

#[derive(Default)]
struct State {
    open: BTreeSet<Subject>,
    /// Rises whenever the process may have changed.
    life: u64,
    sockets: BTreeSet<u64>,
    looked: Option<Instant>,
}

pub struct Presence {
    port: u16,
    state: Mutex<State>,
}

impl Presence {
    pub fn new(port: u16) -> Self {
        Self { port, state: Mutex::default() }
    }

    /// A pod's containers share its network, so a new listening socket shows a restart even if no call has failed.
    fn look(&self) -> parking_lot::MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if state.looked.is_none_or(|time| time.elapsed() >= FRESH) {
            let tables =
                ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
            let sockets: BTreeSet<_> = tables.iter().flat_map(|table| listening_sockets(table, self.port)).collect();
            if sockets != state.sockets && sockets.is_disjoint(&state.sockets) {
                (state.open, state.life) = (BTreeSet::new(), state.life + 1);
            }
            (state.sockets, state.looked) = (sockets, Some(Instant::now()));
        }
        state
    }

    /// A connection was lost or refused. Where sockets cannot be seen, that is the only sign of a restart.
    pub fn doubt(&self) {
        let state = &mut *self.state.lock();
        state.looked = None;
        if state.sockets.is_empty() {
            (state.open, state.life) = (BTreeSet::new(), state.life + 1);
        }
    }

    pub fn is_open(&self, subject: &Subject) -> bool {
        self.look().open.contains(subject)
    }

    /// What is open, and the life of the process in which it is.
    pub fn open(&self) -> (BTreeSet<Subject>, u64) {
        let state = self.look();
        (state.open.clone(), state.life)
    }

    pub fn opened(&self, subject: Subject, life: u64) {
        let mut state = self.state.lock();
        if state.life == life {
            state.open.insert(subject);
        }
    }

    pub fn closed(&self, subject: &Subject) {
        self.state.lock().open.remove(subject);
    }
}

/// The inodes of the sockets that listen on `port`, from a table such as `/proc/net/tcp`.
fn listening_sockets(table: &str, port: u16) -> impl Iterator<Item = u64> {
    const LISTEN: &str = "0A";
    let ending = format!(":{port:04X}");
    table.lines().filter_map(move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&ending) => inode.parse().ok(),
        _ => None,
    })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_lost_connection_closes_all_only_if_the_socket_is_new() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (presence, subject) =
            (Presence::new(address.port()), Subject { grant: None, partition: Partition::named("0") });
        presence.opened(subject.clone(), presence.open().1);
        presence.doubt();
        assert!(presence.is_open(&subject));

        drop(listener);
        let _again = TcpListener::bind(address).unwrap();
        presence.doubt();
        assert!(!presence.is_open(&subject));
    }
}
