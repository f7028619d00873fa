//! Shared access signatures.

use base64::prelude::*;
use hmac::{Hmac, Mac};
use percent_encoding::percent_decode_str;
use sha2::Sha256;

use super::{Refusal, namespace::Address};

pub const KEY_NAME: &str = "RootManageSharedAccessKey";
/// The key that Microsoft's emulator uses too.
pub const DEFAULT_KEY: &str = "SAS_KEY_VALUE";

/// What a token allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// In lower case; empty for the whole namespace.
    pub hub: String,
    pub expires: i64,
}

impl Permit {
    pub fn covers(&self, hub: &str, now: i64) -> bool {
        now < self.expires && (self.hub.is_empty() || self.hub.eq_ignore_ascii_case(hub))
    }
}

pub fn verify(token: &str, key: &str, now: i64) -> Result<Permit, Refusal> {
    let refuse = |why: &str| Refusal::new(Refusal::UNAUTHORIZED, why);
    let field = |name: &str| {
        let mut fields = token.strip_prefix("SharedAccessSignature ").unwrap_or_default().split('&');
        let value = fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        value.ok_or_else(|| refuse("MalformedToken: The token is not a shared access signature."))
    };
    let decoded = |value| percent_decode_str(value).decode_utf8_lossy();
    let (resource, expiry) = (field("sr")?, field("se")?);
    let signature = BASE64_STANDARD.decode(&*decoded(field("sig")?)).unwrap_or_default();
    let mac =
        Hmac::<Sha256>::new_from_slice(key.as_bytes()).map(|mac| mac.chain_update(format!("{resource}\n{expiry}")));
    if field("skn")? != KEY_NAME || !mac.is_ok_and(|mac| mac.verify_slice(&signature).is_ok()) {
        return Err(refuse("InvalidSignature: The token has an invalid signature."));
    }
    let expires = expiry.parse().ok().filter(|expires| *expires > now);
    let expires = expires.ok_or_else(|| refuse("ExpiredToken: The token has expired."))?;
    let resource = decoded(resource);
    let url = if resource.contains("://") { resource.into_owned() } else { format!("sb://{resource}") };
    Ok(Permit { hub: Address::parse(&url).hub, expires })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made by `generate_sas_token` of Microsoft's Python client.
    const TOKEN: &str = "SharedAccessSignature sr=sb%3A%2F%2Flocalhost%2Forders&sig=G4s2tGrEdKTnP629oaSAOJSTGCDB7oIyblryjy8PTq8%3D\
        &se=2000&skn=RootManageSharedAccessKey";

    #[test]
    fn a_token_allows_its_hub_until_it_expires() {
        let permit = verify(TOKEN, DEFAULT_KEY, 1000).unwrap();
        assert!(permit.covers("Orders", 1999));
        assert!(!permit.covers("orders", 2000));
        assert!(!permit.covers("refunds", 1000));
    }

    #[test]
    fn other_tokens_are_refused_by_name() {
        for (token, key, now, why) in [
            (TOKEN, "other", 1000, "InvalidSignature"),
            (&TOKEN.replace("orders", "refunds"), DEFAULT_KEY, 1000, "InvalidSignature"),
            (&TOKEN.replace("Root", "Leaf"), DEFAULT_KEY, 1000, "InvalidSignature"),
            (TOKEN, DEFAULT_KEY, 2000, "ExpiredToken"),
            ("Bearer x", DEFAULT_KEY, 1000, "MalformedToken"),
        ] {
            assert!(verify(token, key, now).unwrap_err().description.starts_with(why), "{token}");
        }
    }
}
