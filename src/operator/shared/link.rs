//! Signed links to a circuit's page.

use std::time::{Duration, Instant};

use base64::prelude::*;
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::ObjectMeta};
use sha2::Sha256;
use tokio::sync::Mutex;
use url::Url;

use super::key::Key;
use crate::{
    adapters::{kubernetes, kubernetes::Error},
    operator::settings::Settings,
};

const SECRET: &str = "penstock-link-key";
const FORWARDED: &str = "http://localhost:8080";
/// Deleting the Secret ends all links within this time.
const KEY_LIFETIME: Duration = Duration::from_secs(30);

pub struct Links {
    client: Client,
    namespace: String,
    external_url: Option<Url>,
    /// With the time at which it was read.
    key: Mutex<Option<(Vec<u8>, Instant)>>,
}

impl Links {
    pub fn new(client: Client, settings: &Settings) -> Self {
        Self {
            client,
            namespace: settings.namespace.clone(),
            external_url: settings.external_url.clone(),
            key: Mutex::default(),
        }
    }

    pub async fn link(&self, circuit: &Key, opening: i64, expires: Timestamp) -> Result<Url, Error> {
        let token = Ticket { opening, expires: crate::api::whole_second(expires) }.sign(&self.key().await?, circuit);
        let mut url = self.external_url.clone().unwrap_or_else(|| FORWARDED.parse().expect("it is a URL"));
        url.set_path(&format!("{}/circuits/{circuit}", url.path().trim_end_matches('/')));
        url.set_query(Some(&format!("ticket={token}")));
        Ok(url)
    }

    /// Every replica of the operator shares it, through a Secret that the first one makes.
    pub async fn key(&self) -> Result<Vec<u8>, Error> {
        let mut known = self.key.lock().await;
        if let Some((key, _)) = known.as_ref().filter(|(_, read)| read.elapsed() < KEY_LIFETIME) {
            return Ok(key.clone());
        }
        let api: Api<Secret> = Api::namespaced(self.client.clone(), &self.namespace);
        let secret = match kubernetes::call(format!("read Secret {SECRET}"), api.get_opt(SECRET)).await? {
            Some(secret) => secret,
            None => {
                let random = [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(uuid::Uuid::into_bytes).concat();
                let metadata = ObjectMeta { name: Some(SECRET.to_owned()), ..ObjectMeta::default() };
                let new = Secret {
                    metadata,
                    data: Some([("key".to_owned(), ByteString(random))].into()),
                    ..Secret::default()
                };
                kubernetes::call(format!("create Secret {SECRET}"), api.create(&Default::default(), &new)).await?
            }
        };
        // The uid keeps a Secret that has been emptied from giving a key that anyone knows.
        let mut key = secret.metadata.uid.unwrap_or_default().into_bytes();
        key.extend(secret.data.into_iter().flatten().flat_map(|(_, value)| value.0));
        *known = Some((key.clone(), Instant::now()));
        Ok(key)
    }
}

/// The right to see and to close one opening of one circuit, until a time.
#[derive(Debug, PartialEq)]
pub struct Ticket {
    pub opening: i64,
    pub expires: Timestamp,
}

impl Ticket {
    fn mac(&self, key: &[u8], circuit: &Key) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update(serde_json::json!([circuit.namespace, circuit.name, self.opening, self.expires]).to_string())
    }

    fn sign(&self, key: &[u8], circuit: &Key) -> String {
        let signature = BASE64_URL_SAFE_NO_PAD.encode(self.mac(key, circuit).finalize().into_bytes());
        format!("{}.{}.{signature}", self.opening, self.expires.as_second())
    }

    /// `None` unless the token was signed for this circuit.
    pub fn verify(token: &str, key: &[u8], circuit: &Key) -> Option<Self> {
        let [opening, expires, signature] = token.split('.').collect::<Vec<_>>()[..] else { return None };
        let ticket =
            Self { opening: opening.parse().ok()?, expires: Timestamp::from_second(expires.parse().ok()?).ok()? };
        ticket.mac(key, circuit).verify_slice(&BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok().map(|()| ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_for_one_key_and_one_circuit_and_not_if_altered() {
        let (circuit, ticket) =
            (Key::new("shop", "db"), Ticket { opening: 17, expires: Timestamp::from_second(99).unwrap() });
        let token = ticket.sign(b"key", &circuit);
        assert_eq!(Ticket::verify(&token, b"key", &circuit), Some(ticket));
        assert_eq!(Ticket::verify(&token, b"other", &circuit), None);
        assert_eq!(Ticket::verify(&token, b"key", &Key::new("shopd", "b")), None);
        for index in 0..token.len() {
            let mut altered = token.clone();
            altered.replace_range(index..=index, if &token[index..=index] == "1" { "2" } else { "1" });
            assert_eq!(Ticket::verify(&altered, b"key", &circuit), None, "{altered}");
            assert_eq!(Ticket::verify(&token[..index], b"key", &circuit), None);
        }
    }
}
