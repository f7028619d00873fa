//! Seeing which sockets listen on a port. A pod's containers share its network, so this shows the handler's.

use std::collections::BTreeSet;

/// Their inodes. There are none where the system does not show them.
pub fn listening_on(port: u16) -> BTreeSet<u64> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| listening_sockets(table, port)).collect()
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
