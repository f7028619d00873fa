//! How imported manifests reach a hub or a storage account: by a Secret's key, or by workload identity.

use serde_json::{Value, json};

use super::draft::{Draft, Note, azure_name};

const UNKNOWN_ID: &str = "00000000-0000-0000-0000-000000000000";

#[derive(Clone, Default, clap::Args)]
pub struct Identity {
    /// For connections without a key: the client id of the identity that the pods sign in as
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Its tenant
    #[arg(long, value_name = "ID")]
    tenant_id: Option<String>,
}

impl Identity {
    /// The flags come before the ids that were found.
    pub fn or(&self, client_id: Option<&str>, tenant_id: Option<&str>) -> Self {
        let or = |given: &Option<String>, found: Option<&str>| {
            given.clone().or(found.filter(|id| uuid::Uuid::try_parse(id).is_ok()).map(str::to_owned))
        };
        Self { client_id: or(&self.client_id, client_id), tenant_id: or(&self.tenant_id, tenant_id) }
    }

    /// A namespace's short name is taken to be in Azure's public cloud.
    pub fn to_hubs(&self, namespace: &str, draft: &mut Draft) -> Result<Value, String> {
        let host = namespace.trim_start_matches("sb://").trim_start_matches("https://").trim_end_matches('/');
        let host = azure_name(host.to_owned(), "Event Hubs namespace")?;
        let host = if host.contains('.') { host } else { format!("{host}.servicebus.windows.net") };
        Ok(json!({"namespace": host, "workloadIdentity": self.written(draft)}))
    }

    /// `account` is its name, or the URL of its blobs.
    pub fn to_storage(&self, account: &str, draft: &mut Draft) -> Result<Value, String> {
        let host =
            azure_name(account.trim_start_matches("https://").trim_end_matches('/').to_owned(), "storage account")?;
        let host = if host.contains('.') { host } else { format!("{host}.blob.core.windows.net") };
        Ok(json!({"accountUrl": format!("https://{host}"), "workloadIdentity": self.written(draft)}))
    }

    fn written(&self, draft: &mut Draft) -> Value {
        if self.client_id.is_none() || self.tenant_id.is_none() {
            draft.note(Note::ToDo, "Replace the zeros under workloadIdentity, or pass --client-id and --tenant-id.");
        }
        draft.note(
            Note::ToDo,
            "Install the chart with workloadIdentity.enabled=true, make a ServiceAccount, name it in the package's \
             podTemplate.serviceAccountName, and federate the identity with it.",
        );
        let [client_id, tenant_id] = [&self.client_id, &self.tenant_id].map(|id| id.as_deref().unwrap_or(UNKNOWN_ID));
        json!({"clientId": client_id, "tenantId": tenant_id})
    }
}

pub fn in_secret(name: &str, key: &str) -> Value {
    json!({"connectionSecretRef": {"name": name, "key": key}})
}

/// For a key of a Secret that does not exist yet.
pub fn in_new_secret(name: &str, key: &str, content: &str, draft: &mut Draft) -> Value {
    draft.note(Note::ToDo, format!("Give Secret {name} a key {key} with {content}."));
    in_secret(name, key)
}

/// The fields of both objects.
pub fn joined(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}
