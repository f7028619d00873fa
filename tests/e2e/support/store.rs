//! A blob container, seen from outside.

use std::{collections::BTreeMap, net::SocketAddr};

use azure_storage::{CloudLocation, ConnectionString};
use azure_storage_blobs::prelude::{AccessTier, ClientBuilder, ContainerClient, PublicAccess};
use futures::TryStreamExt;

use super::{RUNTIME, Value, json, setting, text, unique, until_eq};

pub struct Store {
    pub connection: String,
    pub container: String,
    client: ContainerClient,
}

impl Store {
    /// A new container in the account that the environment variable names.
    pub fn new(variable: &str) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (connection, container) = (setting(variable), unique("penstock-test"));
        let parsed = ConnectionString::new(&connection).unwrap();
        let account = parsed.account_name.unwrap().to_owned();
        let location = match parsed.blob_endpoint {
            Some(uri) => CloudLocation::Custom { account, uri: uri.trim_end_matches('/').to_owned() },
            None => CloudLocation::Public { account },
        };
        let client =
            ClientBuilder::with_location(location, parsed.storage_credentials().unwrap()).container_client(&container);
        Self { connection, container, client }
    }

    /// Azurite's.
    pub fn address(&self) -> SocketAddr {
        self.connection.split("http://").nth(1).unwrap().split('/').next().unwrap().parse().unwrap()
    }

    /// The connection string by way of a proxy.
    pub fn through(&self, proxy: SocketAddr) -> String {
        self.connection.replace(&self.address().to_string(), &proxy.to_string())
    }

    pub fn put<N: Into<String>>(&self, blobs: impl IntoIterator<Item = (N, String)>) {
        // It may be there already.
        let _ = RUNTIME.block_on(self.client.create().into_future());
        for (name, content) in blobs {
            RUNTIME.block_on(self.client.blob_client(name).put_block_blob(content).into_future()).unwrap();
        }
    }

    /// Makes an append blob if there is none.
    pub fn append(&self, name: &str, text: &str) {
        self.put::<String>([]);
        let blob = self.client.blob_client(name);
        if !RUNTIME.block_on(blob.exists()).unwrap() {
            RUNTIME.block_on(blob.put_append_blob().into_future()).unwrap();
        }
        RUNTIME.block_on(blob.append_block(text.to_owned()).into_future()).unwrap();
    }

    pub fn set_archived(&self, name: &str, is_archived: bool) {
        let tier = if is_archived { AccessTier::Archive } else { AccessTier::Hot };
        RUNTIME.block_on(self.client.blob_client(name).set_blob_tier(tier).into_future()).unwrap();
    }

    /// As Microsoft's clients write one.
    pub fn put_checkpoint(&self, name: &str, sequence: i64, offset: &str) {
        self.put_with(name, &json!({"sequencenumber": sequence.to_string(), "offset": offset}), "");
    }

    pub fn put_with(&self, name: &str, fields: &Value, body: &'static str) {
        self.put::<String>([]);
        let mut metadata = azure_core_legacy::request_options::Metadata::new();
        fields.as_object().unwrap().iter().for_each(|(key, value)| _ = metadata.insert(key, text(value)));
        RUNTIME.block_on(self.client.blob_client(name).put_block_blob(body).metadata(metadata).into_future()).unwrap();
    }

    /// Lets anyone read and list it.
    pub fn publish(&self) {
        RUNTIME.block_on(self.client.set_acl(PublicAccess::Container).into_future()).unwrap();
    }

    pub fn delete(&self, name: &str) {
        RUNTIME.block_on(self.client.blob_client(name).delete().into_future()).unwrap();
    }

    /// The metadata of the blobs that have `part` in their names.
    pub fn list(&self, part: &str) -> BTreeMap<String, BTreeMap<String, String>> {
        let pages = self.client.list_blobs().include_metadata(true).into_stream().try_collect::<Vec<_>>();
        let pages = RUNTIME.block_on(pages).unwrap_or_else(|error| {
            let status = error.as_http_error().map(|error| error.status());
            assert_eq!(status, Some(azure_core_legacy::StatusCode::NotFound), "{error}");
            Vec::new()
        });
        let blobs = pages.iter().flat_map(|page| page.blobs.blobs()).filter(|blob| blob.name.contains(part));
        blobs.map(|blob| (blob.name.clone(), blob.metadata.clone().into_iter().flatten().collect())).collect()
    }

    pub fn content_type(&self, name: &str) -> String {
        let properties = RUNTIME.block_on(self.client.blob_client(name).get_properties().into_future());
        properties.unwrap().blob.properties.content_type
    }

    /// Empty if it cannot be read.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8(RUNTIME.block_on(self.client.blob_client(name).get_content()).unwrap_or_default()).unwrap()
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.list("/deadletter/").keys().map(|name| serde_json::from_str(&self.text(name)).unwrap()).collect()
    }

    /// Each key's, where it is small enough to be in the checkpoints themselves.
    pub fn state(&self) -> BTreeMap<String, Value> {
        let mut all = BTreeMap::new();
        for name in self.list("/checkpoint/").keys() {
            let body: Value = serde_json::from_str(&self.text(name)).unwrap_or_default();
            for (key, record) in body["state"]["keys"].as_object().into_iter().flatten() {
                all.insert(key.clone(), serde_json::from_str(&text(&record["state"]["value"])).unwrap_or_default());
            }
        }
        all
    }

    /// Waits until the checkpoints together have passed exactly this many events.
    #[track_caller]
    pub fn passes(&self, events: usize) {
        let behind = |metadata: BTreeMap<String, String>| metadata["sequencenumber"].parse::<i64>().unwrap() + 1;
        until_eq("the events checkpointed", events as i64, || {
            self.list("/checkpoint/").into_values().map(behind).sum::<i64>()
        });
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // A test that wrote nothing has no container.
        let _ = RUNTIME.block_on(self.client.delete().into_future());
    }
}
