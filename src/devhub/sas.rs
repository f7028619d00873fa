//! Shared access signatures, and bearer tokens that are signed with the same key.

use base64::prelude::*;
use hmac::{Hmac, Mac};
use percent_encoding::percent_decode_str;
use sha2::Sha256;

use super::{address::Address, refusal::Refusal};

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

fn refuse(why: &str) -> Refusal {
    Refusal::new(Refusal::UNAUTHORIZED, why)
}

fn is_signed(text: &str, signature: &[u8], key: &str) -> bool {
    Hmac::<Sha256>::new_from_slice(key.as_bytes())
        .is_ok_and(|mac| mac.chain_update(text).verify_slice(signature).is_ok())
}

/// A JWT with HS256 stands in for one of Microsoft Entra.
fn verify_bearer(signed: &str, signature: &str, key: &str, now: i64) -> Result<Permit, Refusal> {
    let decoded = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap_or_default();
    let claims: serde_json::Value =
        serde_json::from_slice(&decoded(signed.split_once('.').unwrap_or_default().1)).unwrap_or_default();
    if !is_signed(signed, &decoded(signature), key) || claims["aud"] != "https://eventhubs.azure.net" {
        return Err(refuse("InvalidSignature: The token has an invalid signature or audience."));
    }
    let expires = claims["exp"].as_i64().filter(|expires| *expires > now);
    Ok(Permit { hub: String::new(), expires: expires.ok_or_else(|| refuse("ExpiredToken: The token has expired."))? })
}

pub fn verify(token: &str, key: &str, now: i64) -> Result<Permit, Refusal> {
    if let Some((signed, signature)) = token.rsplit_once('.').filter(|_| token.starts_with("eyJ")) {
        return verify_bearer(signed, signature, key, now);
    }
    let field = |name: &str| {
        let mut fields = token.strip_prefix("SharedAccessSignature ").unwrap_or_default().split('&');
        let value = fields.find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        value.ok_or_else(|| refuse("MalformedToken: The token is not a shared access signature."))
    };
    let decoded = |value| percent_decode_str(value).decode_utf8_lossy();
    let (resource, expiry) = (field("sr")?, field("se")?);
    let signature = BASE64_STANDARD.decode(&*decoded(field("sig")?)).unwrap_or_default();
    if field("skn")? != KEY_NAME || !is_signed(&format!("{resource}\n{expiry}"), &signature, key) {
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
