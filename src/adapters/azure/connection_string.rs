//! Connection strings, read leniently. An error never quotes one.

use std::{collections::BTreeMap, sync::Arc};

use url::Url;

use super::Identity;
use crate::{
    adapters::amqp::wire::{Carrier, Route},
    api::{HubConnection, Problem, Reason, Transport},
};

const EMULATOR: &str = "UseDevelopmentEmulator";

/// Settings by lower-case name.
struct Settings<'a>(BTreeMap<String, &'a str>);

fn invalid(what: &str) -> Problem {
    Reason::InvalidConnectionString.because(format!("the connection string {what}; copy it again from Azure"))
}

impl<'a> Settings<'a> {
    fn parse(text: &'a str) -> Result<Self, Problem> {
        let text = text.trim_start_matches('\u{feff}').trim().trim_matches(['"', '\'']);
        let setting = |part: &'a str| {
            let (name, value) = part.split_once('=').ok_or_else(|| invalid("is not a list of Name=value pairs"))?;
            Ok((name.trim().to_ascii_lowercase(), value.trim()))
        };
        text.split(';').filter(|part| !part.trim().is_empty()).map(setting).collect::<Result<_, _>>().map(Self)
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(&name.to_ascii_lowercase()).copied().filter(|value| !value.is_empty())
    }

    fn require(&self, name: &str) -> Result<&'a str, Problem> {
        self.get(name).ok_or_else(|| invalid(&format!("has no {name}")))
    }

    fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

fn parse_url(text: &str, name: &str) -> Result<Url, Problem> {
    let url = Url::parse(text).ok().filter(|url| url.host_str().is_some_and(|host| !host.is_empty()));
    url.ok_or_else(|| invalid(&format!("has a value for {name} that is not a URL")))
}

/// How to reach an Event Hubs namespace. It has no `Debug`, because it holds a key.
#[derive(Clone, PartialEq)]
pub struct HubAccess {
    /// The host, with the port if one was given: the name under which Microsoft's clients keep checkpoints.
    pub namespace: String,
    pub entity_path: Option<String>,
    /// Without a port.
    pub(super) host: String,
    /// Where connections go, if not to `host` in the usual way: a gateway, a port or an emulator.
    custom_endpoint: Option<String>,
    transport: Transport,
    pub(super) credential: HubCredential,
}

#[derive(Clone, PartialEq)]
pub(super) enum HubCredential {
    Shared(SharedAccess),
    Identity(Arc<Identity>),
}

#[derive(Clone, PartialEq)]
pub(super) enum SharedAccess {
    Key { name: String, key: String },
    Signature(String),
}

impl SharedAccess {
    /// A connection string, in the form that the SDK accepts.
    pub(super) fn for_sdk(&self, host: &str) -> String {
        match self {
            Self::Key { name, key } => {
                format!("Endpoint=sb://{host}/;SharedAccessKeyName={name};SharedAccessKey={key}")
            }
            Self::Signature(signature) => format!("Endpoint=sb://{host}/;SharedAccessSignature={signature}"),
        }
    }
}

impl HubAccess {
    pub fn is_on_this_machine(&self) -> bool {
        let address = self.host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        self.host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let settings = Settings::parse(text)?;
        if settings.get("HostName").is_some() {
            return Err(invalid("is IoT Hub's own, and not that of its Event Hub-compatible endpoint"));
        }
        let websockets = settings.get("TransportType").is_some_and(|name| name.eq_ignore_ascii_case("AmqpWebSockets"));
        let endpoint = parse_url(settings.require("Endpoint")?, "Endpoint")?;
        let host = endpoint.host_str().unwrap_or_default();
        let credential = match settings.get("SharedAccessSignature") {
            Some(signature) => SharedAccess::Signature(signature.to_owned()),
            None => SharedAccess::Key {
                name: settings.require("SharedAccessKeyName")?.to_owned(),
                key: settings.require("SharedAccessKey")?.to_owned(),
            },
        };
        Ok(Self {
            namespace: endpoint.port().map_or(host.to_owned(), |port| format!("{host}:{port}")),
            host: host.to_owned(),
            entity_path: settings.get("EntityPath").map(str::to_owned),
            custom_endpoint: match (settings.is_true(EMULATOR), endpoint.port()) {
                (true, port) => Some(format!("amqp://{host}:{}", port.unwrap_or(5672))),
                (false, port) => port.map(|port| format!("amqps://{host}:{port}")),
            },
            transport: if websockets { Transport::AmqpWebSockets } else { Transport::Amqp },
            credential: HubCredential::Shared(credential),
        })
    }

    /// Whether a connection string is for Microsoft's emulator or the local hub.
    pub fn is_emulator(text: &str) -> bool {
        Settings::parse(text).is_ok_and(|settings| settings.is_true(EMULATOR))
    }

    pub fn as_identity(namespace: &str, identity: Arc<Identity>) -> Self {
        let credential = HubCredential::Identity(identity);
        Self {
            namespace: namespace.to_owned(),
            host: namespace.to_owned(),
            entity_path: None,
            custom_endpoint: None,
            transport: Transport::Amqp,
            credential,
        }
    }

    /// By the way that the spec asks for.
    pub fn routed(self, hub: &HubConnection) -> Self {
        let custom_endpoint =
            hub.custom_endpoint.as_ref().map(|gateway| format!("amqps://{gateway}")).or(self.custom_endpoint);
        Self { custom_endpoint, transport: hub.transport.unwrap_or(self.transport), ..self }
    }

    /// Where a connection goes.
    pub(super) fn route(&self) -> Result<Route, Problem> {
        let address = self.custom_endpoint.clone().unwrap_or_else(|| format!("amqps://{}", self.host));
        let url = Url::parse(&address).map_err(|error| {
            Reason::InvalidSpec.because(format!("{address} is not an address ({error}); correct it"))
        })?;
        let carrier = match self.transport {
            Transport::AmqpWebSockets => Carrier::WebSocket,
            Transport::Amqp if url.scheme() == "amqp" => Carrier::Plain,
            Transport::Amqp => Carrier::Tls,
        };
        Ok(Route { carrier, host: url.host_str().unwrap_or_default().to_owned(), port: url.port() })
    }

    /// Fails if the connection string is for another hub.
    pub fn check_hub(&self, hub: &str) -> Result<(), Problem> {
        match self.entity_path.as_ref().filter(|path| !path.eq_ignore_ascii_case(hub)) {
            Some(_) => Err(Reason::InvalidConnectionString.because(format!(
                "the connection string's EntityPath is not {hub}; use one for that hub or for the whole namespace"
            ))),
            None => Ok(()),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum StorageCredential {
    Key(String),
    Signature(String),
    /// Azurite's published account.
    Development,
    Identity(Arc<Identity>),
}

/// How to reach a storage account. It has no `Debug`, because it holds a key.
#[derive(Clone, PartialEq)]
pub struct StorageAccess {
    pub(super) account: String,
    pub(super) endpoint: Url,
    pub(super) credential: StorageCredential,
}

impl StorageAccess {
    pub fn as_identity(account_url: &str, identity: Arc<Identity>) -> Result<Self, Problem> {
        let endpoint = Url::parse(account_url)
            .map_err(|error| Reason::InvalidSpec.because(format!("accountUrl is not a URL ({error}); correct it")))?;
        Ok(Self { account: String::new(), endpoint, credential: StorageCredential::Identity(identity) })
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        let settings = Settings::parse(text)?;
        let development = settings.is_true("UseDevelopmentStorage");
        let (account, credential) = if development {
            ("devstoreaccount1", StorageCredential::Development)
        } else if let Some(signature) = settings.get("SharedAccessSignature") {
            (settings.get("AccountName").unwrap_or_default(), StorageCredential::Signature(signature.to_owned()))
        } else {
            (settings.require("AccountName")?, StorageCredential::Key(settings.require("AccountKey")?.to_owned()))
        };
        let endpoint = match settings.get("BlobEndpoint") {
            Some(endpoint) => endpoint.to_owned(),
            None if development => format!("http://127.0.0.1:10000/{account}"),
            None => format!(
                "{}://{}.blob.{}",
                settings.get("DefaultEndpointsProtocol").unwrap_or("https"),
                settings.require("AccountName")?,
                settings.get("EndpointSuffix").unwrap_or("core.windows.net")
            ),
        };
        let endpoint = parse_url(endpoint.trim_end_matches('/'), "BlobEndpoint")?;
        Ok(Self { account: account.to_owned(), endpoint, credential })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hub_strings_are_read_as_people_save_them() {
        let plain = "Endpoint=sb://shop.servicebus.windows.net/;SharedAccessKeyName=n;SharedAccessKey=a2V5==";
        for text in [
            plain.to_owned(),
            format!("\u{feff}{plain};\r\n"),
            format!("\"{plain}\"\n"),
            plain.replace("Endpoint=", "endpoint = ").replace("SharedAccessKey", "SHAREDACCESSKEY"),
        ] {
            let access = HubAccess::parse(&text).unwrap();
            assert!(
                matches!(&access.credential, HubCredential::Shared(shared) if shared.for_sdk(&access.host) == plain)
            );
            assert_eq!((access.namespace.as_str(), access.custom_endpoint), ("shop.servicebus.windows.net", None));
        }
    }

    #[test]
    fn an_emulator_is_reached_without_tls_on_its_port() {
        let parse = |endpoint| {
            let text = format!("Endpoint={endpoint};SharedAccessSignature=s&se=1;UseDevelopmentEmulator=True");
            HubAccess::parse(&text).map(|access| (access.namespace, access.custom_endpoint.unwrap())).unwrap()
        };
        assert_eq!(parse("sb://localhost"), ("localhost".into(), "amqp://localhost:5672".into()));
        assert_eq!(parse("sb://127.0.0.1:99"), ("127.0.0.1:99".into(), "amqp://127.0.0.1:99".into()));
    }

    #[test]
    fn iot_hub_is_read_at_its_built_in_endpoint() {
        let key = "SharedAccessKeyName=service;SharedAccessKey=a2V5";
        let built_in = format!(
            "Endpoint=sb://ihsu.servicebus.windows.net/;{key};EntityPath=iothub-ehub-a-1;TransportType=amqpwebsockets"
        );
        let access = HubAccess::parse(&built_in).unwrap();
        assert_eq!((access.check_hub("iothub-ehub-a-1"), access.transport), (Ok(()), Transport::AmqpWebSockets));
        let own = HubAccess::parse(&format!("HostName=a.azure-devices.net;{key}")).err().unwrap();
        assert!(own.message.contains("Event Hub-compatible endpoint"));
    }

    #[test]
    fn an_entity_path_must_match_the_hub() {
        let access = HubAccess::parse("Endpoint=sb://a;SharedAccessSignature=s;EntityPath=Orders").unwrap();
        assert!(access.check_hub("orders").is_ok());
        assert_eq!(access.check_hub("refunds").unwrap_err().reason, Reason::InvalidConnectionString);
    }

    #[test]
    fn storage_endpoints_are_derived() {
        for (text, endpoint) in [
            ("AccountName=a;AccountKey=k", "https://a.blob.core.windows.net/"),
            (
                "accountname=a;accountkey=k;EndpointSuffix=core.chinacloudapi.cn\n",
                "https://a.blob.core.chinacloudapi.cn/",
            ),
            ("BlobEndpoint=http://h:1/a/;SharedAccessSignature=sv=1&sig=x", "http://h:1/a"),
            ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1"),
        ] {
            assert_eq!(StorageAccess::parse(text).unwrap().endpoint.as_str(), endpoint);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]
        #[test]
        fn order_case_and_blanks_play_no_part(
            settings in Just(vec![("Endpoint", "sb://a.example:1/"), ("SharedAccessKeyName", "n"), ("SharedAccessKey", "k=="), ("EntityPath", "Hub")]).prop_shuffle(),
            shouted: [bool; 4],
            blank in "[ \t\r\n]{0,2}",
            around in "[\"']?",
        ) {
            let setting = |((name, value), shouted): (&(&str, &str), bool)| {
                format!("{blank}{}{blank}={value}{blank};", if shouted { name.to_uppercase() } else { name.to_lowercase() })
            };
            let text = format!("\u{feff}{around}{}{around}{blank}", settings.iter().zip(shouted).map(setting).collect::<String>());
            let plain = "Endpoint=sb://a.example:1/;SharedAccessKeyName=n;SharedAccessKey=k==;EntityPath=Hub";
            prop_assert!(HubAccess::parse(&text).unwrap() == HubAccess::parse(plain).unwrap());
        }

        #[test]
        fn errors_quote_nothing(
            text in "((Endpoint|SharedAccessKey|AccountName|AccountKey|BlobEndpoint|SECRET)?[=;]?(sb://|SECRET|\\PC)?){0,8}"
        ) {
            for error in [HubAccess::parse(&text).err(), StorageAccess::parse(&text).err()].into_iter().flatten() {
                prop_assert!(!error.message.to_uppercase().contains("SECRET"));
            }
        }
    }
}
