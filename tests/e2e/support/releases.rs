//! Releases of the example's handler, good and bad.

use super::{Value, cluster::Site, downstream::Reply, items, json, manifests, merged, text, until};

/// With what status must say of each.
pub const FLAWS: [(&str, &str); 7] = [
    ("500", "HTTP 500"),
    ("400", "HTTP 400"),
    ("one-in-ten", "HTTP 500"),
    ("crashes", "fails events that the old one handles"),
    ("hangs", "fails events that the old one handles"),
    ("exits", "has not started within 20s"),
    ("no-image", "cannot pull image localhost/absent:1"),
];

/// A release calls the downstream under its own name.
pub fn reply(path: &str, body: &Value) -> Option<Reply> {
    let has_the_kind = items(body).iter().any(|event| event["data"]["n"].as_u64().unwrap() % 10 == 3);
    match path.split('/').nth(1).filter(|_| body.is_array())? {
        "500" => Some(Reply::at_once(500)),
        "400" => Some(Reply::at_once(400)),
        "one-in-ten" if has_the_kind => Some(Reply::at_once(500)),
        "hangs" => Some(Reply::NEVER),
        _ => None,
    }
}

pub fn revision(site: &Site) -> String {
    text(&site.get("psvc/orders")["status"]["revision"])
}

pub fn package(site: &Site, release: &str) -> Value {
    let mut code = manifests::code("handler", 8080, &format!("{}/{release}", site.downstream.url()));
    let mut deadline = "10m";
    match release {
        "crashes" => code["env"].as_array_mut().unwrap().push(json!({"name": "CRASH", "value": "1"})),
        "exits" => (code["args"], deadline) = (json!(["nonsense"]), "20s"),
        "no-image" => (code["image"], deadline) = (json!("localhost/absent:1"), "20s"),
        _ => {}
    }
    merged(manifests::package("shop", [code]), &json!({"spec": {"startDeadline": deadline}}))
}

pub fn release(site: &Site, release: &str) -> String {
    let before = revision(site);
    site.apply([package(site, release)]);
    until("a new revision", || revision(site), |revision| *revision != before)
}
