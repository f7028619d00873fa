//! An app's settings, looked up as the Functions host does.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;

use super::{error::Error, json};
use crate::{adapters::azure::HubAccess, api::one_line};

#[derive(Clone, Default)]
pub struct Settings {
    /// Each name as it was written, and its value, by the name as it is compared.
    entries: BTreeMap<String, (String, String)>,
}

/// Case does not count, and `__` is `:`.
fn compared(name: &str) -> String {
    name.to_lowercase().replace("__", ":")
}

impl Settings {
    pub fn of_this_process() -> Self {
        let variables = std::env::vars_os();
        Self::default()
            .with(variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())))
    }

    /// They replace those of the same names.
    pub fn with(mut self, more: impl IntoIterator<Item = (String, String)>) -> Self {
        self.entries.extend(more.into_iter().map(|(name, value)| (compared(&name), (name, value))));
        self
    }

    /// Those of a local.settings.json, or of what `az functionapp config appsettings list` prints.
    pub fn in_file(path: &Path) -> Result<Vec<(String, String)>, Error> {
        let file = json::read(path)?;
        if json::text_at(&file, "IsEncrypted").is_some_and(|flag| json::is_true(&flag)) {
            let remedy = "its values are encrypted; run: func settings decrypt";
            return Err(Error::Read(path.to_owned(), std::io::Error::other(remedy)));
        }
        let listed =
            json::items(&file).iter().filter_map(|it| Some((json::text_at(it, "name")?, json::at(it, "value"))));
        let values = json::members(json::at(&file, "Values")).map(|(name, value)| (name.clone(), value));
        let connections = json::members(json::at(&file, "ConnectionStrings"))
            .map(|(name, value)| (format!("ConnectionStrings__{name}"), value));
        let text = |(name, value): (String, &Value)| match value {
            // The app gets it as it was written, even if that is empty or has spaces around it.
            Value::String(text) => Some((name, text.clone())),
            other => Some((name, json::text_of(other)?)),
        };
        Ok(listed.chain(values).chain(connections).filter_map(text).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.values().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// With its name as it was written. An empty one counts as none.
    pub fn entry(&self, name: &str) -> Option<(&str, &str)> {
        let (name, value) = self.entries.get(&compared(name))?;
        (!value.trim().is_empty()).then(|| (name.as_str(), value.trim()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|(_, value)| value)
    }

    /// The names in the `%NAME%` of a text.
    pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
        text.split('%').skip(1).step_by(2).take(text.matches('%').count() / 2)
    }

    pub fn expand(&self, text: &str) -> Result<String, Error> {
        Self::named_in(text).try_fold(text.to_owned(), |text, name| {
            let value = self.get(name).ok_or_else(|| Error::Unset(one_line(name)))?;
            Ok(text.replacen(&format!("%{name}%"), value, 1))
        })
    }

    /// The setting that holds the connection string which a binding's `connection` names.
    pub fn connection_string(&self, connection: &str) -> Option<(&str, &str)> {
        let prefixes = ["ConnectionStrings:AzureWebJobs", "AzureWebJobs", "ConnectionStrings:", ""];
        prefixes.iter().find_map(|prefix| self.entry(&format!("{prefix}{connection}")))
    }

    /// The hub that such a connection string is for, if it is for one only.
    pub fn entity_path(&self, connection: &str) -> Option<String> {
        HubAccess::parse(self.connection_string(connection).map_or(connection, |(_, value)| value)).ok()?.entity_path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_gets_its_settings_as_they_were_written() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, r#"{"Values": {"A": "\t", "B": "Order ", "C": "", "D": 3}}"#).unwrap();
        let settings = Settings::default().with(Settings::in_file(file.path()).unwrap());
        assert_eq!(Vec::from_iter(settings.all()), [("A", "\t"), ("B", "Order "), ("C", ""), ("D", "3")]);
    }
}
