//! `penstock crds`

use super::{Error, terminal::say};

#[derive(clap::Args)]
pub struct Args {
    /// Print only this one, such as circuits
    plural: Option<String>,
    /// Print the API reference instead
    #[arg(long, conflicts_with = "plural")]
    markdown: bool,
}

pub fn run(args: &Args) -> Result<(), Error> {
    if args.markdown {
        return say(crate::api::reference().trim_end());
    }
    let mut crds = crate::api::crds();
    if let Some(plural) = &args.plural {
        crds.retain(|crd| crd["spec"]["names"]["plural"] == **plural);
        if crds.is_empty() {
            return Err(Error::Usage(format!("Penstock defines no {plural}")));
        }
    }
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let yaml = serde_saphyr::to_string_multiple_with_options(&crds, options);
    say(yaml.map_err(|error| Error::Output(std::io::Error::other(error)))?.trim_end())
}
