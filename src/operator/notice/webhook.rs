//! A notice as one CloudEvent in structured mode.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{
    destination,
    error::{Error, unreachable},
    outgoing::Outgoing,
};
use crate::api::Webhook;

fn event(Outgoing { key, circuit, notice, link, .. }: &Outgoing<'_>) -> Value {
    json!({
        "specversion": "1.0",
        "id": format!("{}-{}", circuit.metadata.uid.as_deref().unwrap_or_default(), notice.transition),
        "source": format!("/apis/penstock.dev/v1alpha1/namespaces/{}/circuits/{}", key.namespace, key.name),
        "type": format!("dev.penstock.circuit.{:?}", notice.state).to_lowercase(),
        "subject": key.to_string(),
        "time": notice.time,
        "datacontenttype": "application/json",
        "data": {
            "namespace": key.namespace,
            "name": key.name,
            "state": notice.state,
            "reason": notice.reason,
            "message": notice.message,
            "link": link.as_ref().map(url::Url::as_str),
        },
    })
}

pub async fn send(outgoing: &Outgoing<'_>, webhook: &Webhook) -> Result<(), Error> {
    let url = match &webhook.url_secret_ref {
        Some(reference) => outgoing.secret_key(&reference.name, &reference.key).await?,
        None => webhook.url.clone().unwrap_or_default(),
    };
    let malformed = || Error::Malformed("the URL".to_owned());
    let url =
        url::Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(malformed)?;
    let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(malformed)?;

    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/cloudevents+json; charset=utf-8"));
    if let Some(secret) = &webhook.headers_secret_ref {
        for (name, value) in outgoing.secret(&secret.name).await? {
            let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) =
                header.ok_or_else(|| Error::Malformed(format!("header {name} in Secret {}", secret.name)))?;
            headers.insert(name, value);
        }
    }
    let client = reqwest::Client::builder()
        .resolve_to_addrs(host, &destination::resolve(host, port).await?)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|error| unreachable(&error))?;
    let request = client.post(url.clone()).headers(headers).body(event(outgoing).to_string());
    let status = request.send().await.map_err(|error| unreachable(&error.without_url()))?.status();
    if status.is_success() { Ok(()) } else { Err(Error::Answer(format!("HTTP {}", status.as_u16()))) }
}
