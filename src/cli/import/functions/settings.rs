//! What a command is told of an app, beside its folder.

use std::path::{Path, PathBuf};

use crate::{
    adapters::functions::{App, Settings},
    cli::{Error, import::connection::Identity},
};

#[derive(Default)]
pub struct Options {
    pub image: Option<String>,
    pub name: Option<String>,
    pub identity: Identity,
    /// For `penstock run`, whose hub and folder stand in for Secrets that do not exist.
    pub is_local: bool,
}

#[derive(clap::Args)]
pub struct GivenSettings {
    /// An app setting. It comes before --settings, the environment and local.settings.json
    #[arg(long, value_name = "NAME=VALUE")]
    setting: Vec<String>,
    /// App settings in place of local.settings.json, as az functionapp config appsettings list prints them
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The folder with the language worker's worker.config.json; by default that of Core Tools
    #[arg(long, value_name = "FOLDER", env = "PENSTOCK_LANGUAGE_WORKER")]
    language_worker: Option<String>,
}

impl GivenSettings {
    pub fn app_in(&self, folder: &Path) -> Result<App, Error> {
        let mut app = App::new(folder, Settings::default())?;
        // A developer's own hubs and switches must not stand in for what production leaves unset.
        let mut all = if self.settings.is_some() {
            Vec::new()
        } else {
            Settings::in_file(&app.root.join("local.settings.json"))?
        };
        all.extend(Settings::of_this_process().all().map(|(name, value)| (name.to_owned(), value.to_owned())));
        if let Some(file) = &self.settings {
            file.metadata().map_err(|error| Error::Input(file.display().to_string(), error))?;
            all.extend(Settings::in_file(file)?);
        }
        for setting in &self.setting {
            // Clap would quote it, and it may be a key.
            let (name, value) = setting.split_once('=').ok_or(Error::Usage("write --setting NAME=VALUE".to_owned()))?;
            all.push((name.to_owned(), value.to_owned()));
        }
        all.extend(self.language_worker.clone().map(|folder| ("PENSTOCK_LANGUAGE_WORKER".to_owned(), folder)));
        app.settings = Settings::default().with(all);
        Ok(app)
    }
}
