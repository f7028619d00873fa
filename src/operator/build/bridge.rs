//! What a pod needs so that Penstock's program can play the host in a Functions app's container.

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use super::{literal::literal, security::own_security};
use crate::{api::Endpoint, operator::settings::Worker};

/// Of the volume, and of the init container that fills it.
pub const NAME: &str = "penstock-bridge";
const FOLDER: &str = "/penstock-bridge";
const PROGRAM: &str = "/penstock-bridge/penstock";

/// It has the worker's resources, so that a quota which admits the one admits the other.
pub fn installer(worker: &Worker, resources: Option<core::ResourceRequirements>) -> core::Container {
    core::Container {
        name: NAME.to_owned(),
        image: Some(worker.image.clone()),
        image_pull_policy: worker.pull_policy.clone(),
        args: Some(vec!["bridge".to_owned(), format!("--copy-to={PROGRAM}")]),
        resources,
        security_context: Some(own_security()),
        volume_mounts: Some(vec![literal(json!({"name": NAME, "mountPath": FOLDER}))]),
        ..core::Container::default()
    }
}

/// If the container has functions among the `endpoints`, the bridge replaces its command.
pub fn take_over(mut app: core::Container, endpoints: &[Endpoint], worker: &Worker) -> core::Container {
    let own = endpoints.iter().filter(|endpoint| endpoint.code_package == app.name);
    let functions: Vec<_> =
        own.filter_map(|endpoint| Some((endpoint.port, endpoint.dialect.function.as_ref()?))).collect();
    let Some((port, _)) = functions.first() else { return app };
    let flags = functions.iter().map(|(_, function)| format!("--function={function}"));
    app.args = Some(std::iter::once(format!("--port={port}")).chain(flags).collect());
    app.command = Some(vec![PROGRAM.to_owned(), "bridge".to_owned()]);
    app.volume_mounts
        .get_or_insert_default()
        .push(literal(json!({"name": NAME, "mountPath": FOLDER, "readOnly": true})));
    // The code package's own variables come later, and so have the last word.
    let logging = [("PENSTOCK_LOG", &worker.log_level), ("PENSTOCK_LOG_FORMAT", &worker.log_format)];
    let logging = logging.map(|(name, value)| literal(json!({"name": name, "value": value})));
    app.env.get_or_insert_default().splice(..0, logging);
    app
}
