//! What the direct link shows to a hub.

use azure_core::credentials::AccessToken;
use base64::prelude::*;
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::connection_string::SharedAccess;

const SIGNATURE: &str = "servicebus.windows.net:sastoken";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const LIFETIME_SECONDS: i64 = 3600;

/// It has no `Debug`, because it is a secret.
#[derive(Clone)]
pub struct Token {
    pub kind: &'static str,
    pub text: String,
    /// As a Unix time.
    pub expires: i64,
}

impl Token {
    pub fn of_identity(token: &AccessToken) -> Self {
        Self { kind: "jwt", text: token.token.secret().to_owned(), expires: token.expires_on.unix_timestamp() }
    }

    pub fn of_shared(shared: &SharedAccess, host: &str, hub: &str, now: Timestamp) -> Self {
        let expires = now.as_second() + LIFETIME_SECONDS;
        match shared {
            SharedAccess::Signature(text) => {
                let own = text.split(['&', ' ']).find_map(|field| field.strip_prefix("se=")?.parse().ok());
                Self { kind: SIGNATURE, text: text.clone(), expires: own.unwrap_or(expires) }
            }
            SharedAccess::Key { name, key } => {
                let resource =
                    utf8_percent_encode(&format!("amqps://{host}/{hub}"), ESCAPED).to_string().to_lowercase();
                let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).expect("a key may have any length");
                let signed =
                    BASE64_STANDARD.encode(mac.chain_update(format!("{resource}\n{expires}")).finalize().into_bytes());
                let signed = utf8_percent_encode(&signed, ESCAPED);
                let text = format!("SharedAccessSignature sr={resource}&sig={signed}&se={expires}&skn={name}");
                Self { kind: SIGNATURE, text, expires }
            }
        }
    }
}
