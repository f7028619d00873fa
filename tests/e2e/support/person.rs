//! Someone who has only a role in a namespace.

use super::{Value, cluster::Site, process::attempt};

pub struct Person<'a> {
    site: &'a Site,
    kubeconfig: tempfile::NamedTempFile,
}

impl<'a> Person<'a> {
    pub fn with_role(site: &'a Site, role: &str) -> Self {
        site.kubectl(&format!("create serviceaccount {role}"));
        site.kubectl(&format!(
            "create rolebinding {role} --clusterrole={role} --serviceaccount={}:{role}",
            site.namespace
        ));
        Self { site, kubeconfig: site.kubeconfig_with(&site.kubectl(&format!("create token {role}"))) }
    }

    pub fn runs(&self, line: &str, answer: &str) -> Result<String, String> {
        attempt(self.site.command(line).env("KUBECONFIG", self.kubeconfig.path()), answer)
    }

    pub fn lists(&self) -> Vec<Value> {
        self.runs("dead-letters list orders -o json", "")
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
