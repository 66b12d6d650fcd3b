//! Images in containerd's store.

use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::image::{Name, explain_pull};
use rekind_plugin_api::{Error, ErrorKind, Input, Output, Result};
use serde_json::Value;

use crate::program::{Program, TRANSFER_LIMIT};
use crate::record::{list, text};

pub(crate) async fn inspect(program: &Program, name: &str) -> Result<Image> {
    let found = program.ask(&["image", "inspect", "--", name]).await?;
    let missing = || Error::new(ErrorKind::NotFound, format!("no such image: {name}"));
    found.first().map(describe).ok_or_else(missing)
}

/// nerdctl reads the user's credentials itself. It draws its progress only for people.
pub(crate) async fn pull(program: &Program, name: &str) -> Result<()> {
    let pulled =
        program.finish(program.command(&["pull", "--quiet", "--", name]), TRANSFER_LIMIT).await;
    pulled.map(drop).map_err(|error| explain_pull(name, &program.name, error))
}

/// Only the engine's own platform is saved.
pub(crate) async fn save(program: &Program, name: &str, output: Output) -> Result<()> {
    let save = async |name: &str| {
        let mut command = program.command(&["save", "--", name]);
        command.stdout(output.0.try_clone()?);
        program.finish(command, TRANSFER_LIMIT).await.map(drop)
    };
    match (save(name).await, Name::split(name).digest) {
        // `inspect` finds an image that was pulled by tag under its digest too. `save` does not.
        (Err(error), Some(digest)) if error.kind == ErrorKind::NotFound => save(digest).await,
        (saved, _) => saved,
    }
}

pub(crate) async fn load(program: &Program, input: Input) -> Result<()> {
    let mut command = program.command(&["load"]);
    command.stdin(input);
    program.finish(command, TRANSFER_LIMIT).await.map(drop)
}

fn describe(image: &Value) -> Image {
    let strings = |value| list(value).map(|it| text(it).to_owned()).collect::<Vec<_>>();
    // `Id` is the config's digest, by which nerdctl finds nothing.
    let manifest = Name::split(text(&image["RepoDigests"][0])).digest;
    let mut names = strings(&image["RepoTags"]);
    names.retain(|name| Name::split(name).tag.is_some_and(|tag| !tag.is_empty()));
    Image {
        id: manifest.unwrap_or(text(&image["Id"])).into(),
        names,
        architecture: text(&image["Architecture"]).into(),
        entrypoint: strings(&image["Config"]["Entrypoint"]),
        command: strings(&image["Config"]["Cmd"]),
        size_bytes: image["Size"].as_u64(),
    }
}
