//! Whoever can write a Circuit chooses where the operator connects. That must never be a node's metadata service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::error::Error;

/// Azure's and AWS's, which are not link-local.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

fn is_forbidden(address: IpAddr) -> bool {
    match address.to_canonical() {
        address if METADATA.contains(&address) => true,
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Connect to these addresses, not to the name, which could resolve differently a second time.
pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let addresses: Vec<_> = found.map_err(|_| Error::Unresolved)?.collect();
    if addresses.iter().any(|address| is_forbidden(address.ip())) { Err(Error::Forbidden) } else { Ok(addresses) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_and_metadata_addresses_are_forbidden() {
        let forbidden = |text: &str| is_forbidden(text.parse().unwrap());
        assert!(["169.254.0.1", "::ffff:169.254.0.1", "fe80::1"].into_iter().all(forbidden));
        assert!(METADATA.into_iter().all(is_forbidden));
        assert!(!["10.0.0.1", "127.0.0.1", "2001:db8::1"].into_iter().any(forbidden));
    }
}
