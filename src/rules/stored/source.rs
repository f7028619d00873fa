//! What one service owns, and the start of its blobs' names.

/// A hub namespace, hub and consumer group. For blobs these are the storage account, the container and a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// That of its URL, which tells one kind of input from another.
    pub scheme: &'static str,
    pub namespace: String,
    pub hub: String,
    pub consumer_group: String,
}

impl Source {
    pub fn hub(namespace: &str, hub: &str, consumer_group: &str) -> Self {
        Self { scheme: "sb", namespace: namespace.into(), hub: hub.into(), consumer_group: consumer_group.into() }
    }

    pub fn container(host: &str, container: &str, consumer_group: &str) -> Self {
        Self { scheme: "https", ..Self::hub(host, container, consumer_group) }
    }

    /// The `source` of its CloudEvents.
    pub fn url(&self) -> String {
        format!("{}://{}/{}", self.scheme, self.namespace, self.hub).to_lowercase()
    }

    /// In lower case, as .NET, Azure Functions, Python and JavaScript write it.
    pub fn path(&self) -> String {
        self.path_with(&self.consumer_group).to_lowercase()
    }

    /// Go, Java and Rust clients keep the case of the names, and KEDA that of all but the group.
    pub fn other_spellings(&self) -> Vec<String> {
        let mut paths = vec![self.path_with(&self.consumer_group), self.path_with(&self.consumer_group.to_lowercase())];
        paths.dedup();
        paths.retain(|path| *path != self.path());
        paths
    }

    fn path_with(&self, consumer_group: &str) -> String {
        format!("{}/{}/{consumer_group}", self.namespace, self.hub)
    }
}
