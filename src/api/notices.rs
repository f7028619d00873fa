//! Who is told of a Circuit's transitions, and what.

use jiff::Timestamp;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CircuitReason, CircuitState, SecretRef, Span, millis};

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notices {
    /// Posts a CloudEvent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,
    /// Sends mail over SMTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
    /// How long the link in a notice can show and close the circuit.
    #[serde(default = "millis::<86_400_000>")]
    #[x_kube(validation = Span::between("1s", "7d"))]
    pub link_lifetime: Span,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.url) != has(self.urlSecretRef)").message("write exactly one of url and urlSecretRef"))]
pub struct Webhook {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    #[x_kube(validation = Rule::new("self.matches('^https?://[^ /]')").message("write a URL that starts with https:// or http://"))]
    pub url: Option<String>,
    /// For a URL that holds a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_secret_ref: Option<SecretRef>,
    /// A Secret each of whose keys is sent as a header, such as `aeg-sas-key` for Event Grid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers_secret_ref: Option<SecretName>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretName {
    /// A Secret in the same namespace.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("self.tls != 'None' || !has(self.credentialsSecretRef)")
    .message("a password is not sent in the clear; write tls: StartTls or tls: Implicit"))]
pub struct Mail {
    /// The SMTP server's name.
    #[schemars(length(min = 1, max = 253))]
    pub host: String,
    /// By default 587, or 465 for `Implicit` and 25 for `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// `StartTls`, `Implicit` or `None`.
    #[serde(default)]
    pub tls: MailTls,
    /// A Secret with the keys `username` and `password`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials_secret_ref: Option<SecretName>,
    /// An address, or `Name <address>`.
    #[schemars(length(max = 320))]
    #[x_kube(validation = Rule::new("self.contains('@')").message("write a mail address"))]
    pub from: String,
    /// The recipients.
    #[schemars(length(min = 1, max = 20), inner(length(max = 320)))]
    #[x_kube(validation = Rule::new("self.all(to, to.contains('@'))").message("write mail addresses"))]
    pub to: Vec<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MailTls {
    #[default]
    StartTls,
    Implicit,
    None,
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Channel {
    Event,
    Webhook,
    Mail,
}

impl Channel {
    pub const ALL: [Self; 3] = [Self::Event, Self::Webhook, Self::Mail];
}

/// One transition.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub transition: i64,
    pub time: Timestamp,
    pub state: CircuitState,
    pub reason: CircuitReason,
    pub message: String,
    /// The transition of the opening that its link is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opening: Option<i64>,
    /// Where it has yet to go.
    pub pending: Vec<Channel>,
}
