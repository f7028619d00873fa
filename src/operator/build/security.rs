//! The defaults that let pods run under the restricted Pod Security Standard.

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use super::literal::literal;

const NON_ROOT_USER: i64 = 65532;

/// Pod Security "restricted", wherever the package does not say otherwise.
pub fn pod_security(given: Option<core::PodSecurityContext>) -> core::PodSecurityContext {
    let mut context = given.unwrap_or_default();
    if *context.run_as_non_root.get_or_insert(context.run_as_user != Some(0)) {
        // The kubelet refuses an image whose user is root or a name, unless the pod gives a number.
        context.run_as_user.get_or_insert(NON_ROOT_USER);
    }
    context.seccomp_profile.get_or_insert_with(|| literal(json!({"type": "RuntimeDefault"})));
    context
}

pub fn container_security(given: Option<core::SecurityContext>) -> core::SecurityContext {
    let mut context = given.unwrap_or_default();
    if context.run_as_user == Some(0) {
        context.run_as_non_root.get_or_insert(false);
    }
    if context.privileged != Some(true) {
        context.allow_privilege_escalation.get_or_insert(false);
        context.capabilities.get_or_insert_default().drop.get_or_insert_with(|| vec!["ALL".to_owned()]);
    }
    context
}

/// For the containers that run Penstock's image.
pub fn own_security() -> core::SecurityContext {
    let own = json!({"readOnlyRootFilesystem": true, "runAsNonRoot": true, "runAsUser": NON_ROOT_USER});
    container_security(Some(literal(own)))
}
