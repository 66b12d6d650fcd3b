use std::path::PathBuf;

use clap::{Args, Subcommand};
use rekind_core::Result;
use rekind_core::node_image::{self, BuildOptions, DEFAULT_BASE_IMAGE, DEFAULT_IMAGE};

use crate::app::App;

#[derive(Subcommand)]
pub(crate) enum Build {
    /// Build a node image
    #[command(after_help = "REKIND_RELEASE_MIRROR names a server to use for https://dl.k8s.io.")]
    NodeImage(NodeImage),
}

#[derive(Args)]
pub(crate) struct NodeImage {
    /// A version, a CI marker, a server tarball or its URL, a checkout, or a directory of binaries
    source: Option<String>,

    /// url, file, release, ci, source or binaries [default: told from the source]
    #[arg(long = "type", value_name = "TYPE")]
    source_type: Option<String>,

    /// The SHA-256 that the server tarball must have; a download by plain HTTP needs it
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<String>,

    /// The name of the new image
    #[arg(long, value_name = "NAME", default_value = DEFAULT_IMAGE)]
    image: String,

    #[arg(long, value_name = "NAME")]
    #[arg(help = format!("The image to build on [default: {DEFAULT_BASE_IMAGE}]"))]
    base_image: Option<String>,

    /// The processor to build for [default: the engine's]
    #[arg(long)]
    arch: Option<String>,

    /// Take everything but Kubernetes from this directory, and nothing from a registry
    #[arg(long, value_name = "DIRECTORY")]
    parts: Option<PathBuf>,
}

impl Build {
    pub(crate) async fn run(self, app: &App) -> Result<()> {
        let Self::NodeImage(flags) = self;
        // Scripts pass unset variables as empty flags.
        let given = |value: Option<String>| value.filter(|value| !value.is_empty());
        let mut options = BuildOptions::default();
        options.source = flags.source;
        options.source_type = given(flags.source_type).map(|name| name.parse()).transpose()?;
        options.sha256 = given(flags.sha256);
        options.image = given(Some(flags.image));
        options.base_image = given(flags.base_image);
        options.architecture = given(flags.arch);
        options.parts = flags.parts;
        options.release_mirror = given(std::env::var("REKIND_RELEASE_MIRROR").ok());

        let engine = app.interrupt.cancels(app.providers.engine()).await?;
        let image = node_image::build(&engine, &options, app.interrupt.received()).await?;
        app.terminal.say(format_args!("Image {image:?} build completed."));
        Ok(())
    }
}
