//! Kubernetes Events.

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tracing::{info, warn};

use crate::{adapters::kubernetes, api::names};

const MAX_NOTE: usize = 1024;

pub struct News {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

pub struct Events {
    pub client: Client,
    /// This replica of the operator.
    pub identity: String,
}

impl Events {
    /// kube's `Recorder` would fold Events of one reason into the first, and lose their notes.
    pub async fn publish(&self, about: ObjectReference, news: &News, time: Timestamp) -> Result<(), kubernetes::Error> {
        let api: Api<Event> = Api::namespaced(self.client.clone(), about.namespace.as_deref().unwrap_or_default());
        let stem = names::fit(about.name.as_deref().unwrap_or_default(), 50);
        let event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{stem}-")), ..ObjectMeta::default() },
            event_time: Some(MicroTime(time)),
            action: Some("Reconcile".to_owned()),
            reason: Some(news.reason.clone()),
            note: Some(news.note[..news.note.floor_char_boundary(MAX_NOTE)].to_owned()),
            type_: Some(if news.warning { "Warning" } else { "Normal" }.to_owned()),
            regarding: Some(about),
            reporting_controller: Some("penstock.dev/operator".to_owned()),
            reporting_instance: Some(self.identity.clone()),
            ..Event::default()
        };
        kubernetes::call("publish an Event", api.create(&PostParams::default(), &event)).await.map(drop)
    }

    /// Logs the news and tries once to publish it.
    pub async fn tell(&self, about: ObjectReference, news: &News) {
        info!(kind = about.kind, name = about.name, reason = news.reason, "{}", news.note);
        if let Err(error) = self.publish(about, news, Timestamp::now()).await {
            warn!("{error}");
        }
    }
}
