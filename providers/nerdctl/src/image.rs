//! Images in containerd's store.

use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::pull;
use rekind_plugin_api::support::reference::Reference;
use rekind_plugin_api::{Error, ErrorKind, Input, Output, Result};
use serde_json::Value;

use crate::program::{Program, TRANSFER_LIMIT};
use crate::record::{list, text};

/// The Docker-like view is not used: it crashes on an image whose history has no dates, and makes
/// up the tag `latest` for a name that has none.
pub(crate) async fn inspect(program: &Program, name: &str) -> Result<Image> {
    let records = program.ask(&["image", "inspect", "--mode", "native", "--", name]).await?;
    let missing = || Error::new(ErrorKind::NotFound, format!("no such image: {name}"));
    describe(&records).ok_or_else(missing)
}

/// nerdctl reads the user's credentials itself. It draws its progress only for people.
pub(crate) async fn pull(program: &Program, name: &str) -> Result<()> {
    let image: Reference = name.parse()?;
    let pulled =
        program.finish(program.command(&["pull", "--quiet", "--", name]), TRANSFER_LIMIT).await;
    pulled.map(drop).map_err(|error| pull::explain(&image, &program.name, error))
}

/// Only the engine's own platform is saved.
pub(crate) async fn save(program: &Program, name: &str, output: Output) -> Result<()> {
    let save = async |name: &str| {
        let mut command = program.command(&["save", "--", name]);
        command.stdout(output.0.try_clone()?);
        program.finish(command, TRANSFER_LIMIT).await.map(drop)
    };
    match (save(name).await, digest(name)) {
        // `inspect` finds an image that was pulled by tag under its digest too. `save` does not.
        (Err(error), Some(digest)) if error.kind == ErrorKind::NotFound => save(&digest).await,
        (saved, _) => saved,
    }
}

pub(crate) fn digest(name: &str) -> Option<String> {
    name.parse::<Reference>().ok()?.digest().map(Into::into)
}

pub(crate) async fn load(program: &Program, input: Input) -> Result<()> {
    let mut command = program.command(&["load"]);
    command.stdin(input);
    program.finish(command, TRANSFER_LIMIT).await.map(drop)
}

/// containerd has a record for each of an image's names.
fn describe(records: &[Value]) -> Option<Image> {
    let image = records.first()?;
    let names = records.iter().map(|record| text(&record["Image"]["Name"]));
    let tagged = |name: &&str| {
        // Kubernetes also files an image under its bare ID.
        name.contains('/')
            && name.parse().is_ok_and(|it: Reference| it.tag().is_some() && it.digest().is_none())
    };
    let config =
        |key| list(&image["ImageConfig"]["config"][key]).map(|it| text(it).into()).collect();
    Some(Image {
        // Not the config's digest, by which nerdctl finds nothing.
        id: text(&image["Image"]["Target"]["digest"]).into(),
        names: names.filter(tagged).map(Into::into).collect(),
        architecture: text(&image["ImageConfig"]["architecture"]).into(),
        entrypoint: config("Entrypoint"),
        command: config("Cmd"),
        size_bytes: image["size"].as_u64(),
    })
}
