//! What a link or a token is for.

/// `[scheme://host/]hub[/ConsumerGroups/group][/Partitions/id]`, in lower case.
#[derive(Debug, Default)]
pub struct Address {
    pub hub: String,
    pub group: Option<String>,
    pub partition: Option<String>,
    /// `$cbs` or `$management`.
    pub node: Option<String>,
}

impl Address {
    pub fn parse(address: &str) -> Self {
        let address = percent_encoding::percent_decode_str(address).decode_utf8_lossy().to_lowercase();
        let path = address.split_once("://").map_or(&*address, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        let after = |word| parts.windows(2).skip(1).find(|pair| pair[0] == word).map(|pair| pair[1].to_owned());
        Self {
            hub: parts.first().filter(|name| !name.starts_with('$')).copied().unwrap_or_default().to_owned(),
            group: after("consumergroups"),
            partition: after("partitions"),
            node: parts.iter().find(|part| ["$cbs", "$management"].contains(part)).map(|part| (*part).to_owned()),
        }
    }
}
