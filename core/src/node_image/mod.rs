//! Building node images.
//!
//! A base system gets Kubernetes' programs, the images that a cluster starts with, and rekind's
//! boot files. The result has the layout of a `kindest/node` image, so kind can use it too.

mod add_ons;
mod artifacts;
mod base;
mod builder;
mod checkout;
mod parts;
mod platform;
mod preload;
mod source;

use std::path::PathBuf;
use std::pin::pin;

use rekind_plugin_api::message::capability;

use self::artifacts::Artifacts;
use self::builder::Builder;
use self::parts::Parts;
use self::source::Source;
use crate::engine::Engine;
use crate::model::paths::BOOT_SCRIPT;
use crate::model::{KubernetesVersion, NodeFile, Reference};
use crate::plan::boot::boot_files;
use crate::util::error::{Context, unless_interrupted};
use crate::{Error, ErrorKind, Result, Step};

pub use self::source::SourceType;

/// The name that a built image gets, unless another is asked for.
pub const DEFAULT_IMAGE: &str = "kindest/node:latest";
/// The image that is built on, unless another is asked for.
pub const DEFAULT_BASE_IMAGE: &str = "docker.io/kindest/base:v20260820-69b56db7";

const ENTRYPOINT: [&str; 2] = ["/usr/local/bin/entrypoint", "/sbin/init"];

/// What to build an image from. The default builds a Kubernetes checkout nearby.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct BuildOptions {
    /// Where Kubernetes comes from: a URL, a path, a version or a CI marker.
    pub source: Option<String>,
    /// How to read `source`. Otherwise it is told from its form.
    pub source_type: Option<SourceType>,
    /// The name of the result, instead of [`DEFAULT_IMAGE`].
    pub image: Option<String>,
    /// The image to build on, instead of [`DEFAULT_BASE_IMAGE`].
    pub base_image: Option<String>,
    /// The processor to build for, instead of the engine's: `amd64`, `arm64`.
    pub architecture: Option<String>,
    /// A directory with what would otherwise come from registries.
    pub parts: Option<PathBuf>,
    /// A URL with the layout of `https://dl.k8s.io`, to be used instead of it.
    pub release_mirror: Option<String>,
    /// The SHA-256 of the server tarball. Plain HTTP beyond loopback is refused without it.
    pub sha256: Option<String>,
}

/// A build whose options have been checked.
struct Build<'a> {
    engine: &'a Engine,
    image: String,
    base_image: &'a str,
    architecture: &'a str,
    source: Source,
    sha256: Option<String>,
    parts: Option<Parts>,
}

/// Builds a node image, and returns its name.
///
/// If it fails, or `interrupted` resolves first, nothing of the build is left.
pub async fn build(
    engine: &Engine,
    options: &BuildOptions,
    interrupted: impl Future<Output = ()>,
) -> Result<String> {
    let mut interrupted = pin!(interrupted);
    let build = unless_interrupted(interrupted.as_mut(), Build::check(engine, options)).await?;
    let scratch = tempfile::Builder::new().prefix("rekind-build-").tempdir();
    let scratch = scratch.context("cannot make a temporary directory")?;
    let builder = Builder::new(engine);
    let built = async {
        let gather = async {
            let artifacts = build
                .source
                .obtain(
                    build.architecture,
                    build.sha256.as_deref(),
                    scratch.path(),
                    engine.reporter(),
                )
                .await?;
            artifacts.check_architecture(build.architecture)?;
            Ok((artifacts, build.base(&builder).await?))
        };
        let (artifacts, base) = unless_interrupted(interrupted.as_mut(), gather).await?;
        // An engine may finish a creation that was called off, too late for the clean-up.
        builder.create(&base).await?;
        unless_interrupted(interrupted, build.assemble(&builder, &artifacts)).await
    }
    .await;
    builder.clear_away().await;
    built.map(|()| build.image)
}

impl<'a> Build<'a> {
    async fn check(engine: &'a Engine, options: &'a BuildOptions) -> Result<Self> {
        let image: Reference = options.image.as_deref().unwrap_or(DEFAULT_IMAGE).parse()?;
        if image.digest().is_some() {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                format!("{image} cannot be the name of a new image"),
            )
            .with_hint("leave out the digest, which follows from the contents"));
        }
        let base_image = options.base_image.as_deref().unwrap_or(DEFAULT_BASE_IMAGE);
        let source = Source::of(options)?;
        let sha256 = options.sha256.as_deref().map(|text| source.digest(text)).transpose()?;
        let parts = options.parts.as_deref().map(Parts::read).transpose()?;
        if options.base_image.is_some() && parts.as_ref().is_some_and(|p| p.root.is_some()) {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                "there is both a base image and a root file system",
            )
            .with_hint("leave out --base-image, or take rootfs.tar out of the parts"));
        }
        if !engine.can(capability::COMMIT) {
            return Err(Error::of(
                ErrorKind::Unsupported,
                format!("the {} provider cannot make images", engine.name()),
            )
            .with_hint("choose another with --provider"));
        }
        let architecture = match &options.architecture {
            Some(asked) => platform::check(asked, engine.reporter())?,
            None => &engine.info().await?.architecture,
        };
        Ok(Self {
            engine,
            image: image.normalized(),
            base_image,
            architecture,
            source,
            sha256,
            parts,
        })
    }

    /// Gets the base system into the engine, and returns its name there.
    async fn base(&self, builder: &Builder<'_>) -> Result<String> {
        match self.parts.as_ref().and_then(|parts| parts.root.as_deref()) {
            Some(root) => {
                let name = builder.temporary_image();
                let load = base::load(self.engine, root, &name, self.architecture);
                self.step("Loading the base system", load).await.map(|()| name)
            }
            None => {
                let ensure =
                    platform::ensure_image(self.engine, self.base_image, self.architecture);
                self.step(&format!("Ensuring base image ({})", self.base_image), ensure).await
            }
        }
    }

    async fn assemble(&self, builder: &Builder<'_>, artifacts: &Artifacts) -> Result<()> {
        let version = self.step("Installing Kubernetes", self.install(builder, artifacts)).await?;
        let preload = async {
            let parts = self.parts.as_ref();
            let images = preload::run(builder, &version, self.architecture, artifacts, parts);
            builder.write(&add_ons::manifests(&images.await?, self.engine.reporter())).await
        };
        self.step(&format!("Preloading the images of Kubernetes {version}"), preload).await?;
        self.step("Storing the image", builder.commit(&self.image, &ENTRYPOINT)).await
    }

    async fn install(
        &self,
        builder: &Builder<'_>,
        artifacts: &Artifacts,
    ) -> Result<KubernetesVersion> {
        builder.start().await.map_err(|error| platform::explain(error, self.architecture))?;
        let plain_base = self.parts.as_ref().is_some_and(|parts| parts.root.is_some());
        if plain_base {
            builder.write(&base::files()).await?;
        }
        builder.write(&boot_files()).await?;
        let parts = self.parts.iter().flat_map(|parts| parts.transfers.iter().cloned());
        builder.copy(artifacts.transfers().chain(parts).collect()).await?;
        if plain_base {
            let hint = "the root file system and the parts' bin directory must hold them all";
            builder.step(["prepare_base"]).run().await.map_err(|error| error.with_hint(hint))?;
        }
        builder.command(["ln", "-sfT", BOOT_SCRIPT, ENTRYPOINT[0]]).run().await?;
        builder.command(["chmod", "755", "/kind"]).run().await?;

        let version = builder.command(["kubeadm", "version", "--output=short"]).run().await?;
        let version: KubernetesVersion = String::from_utf8_lossy(&version).trim().parse()?;
        builder.write(&[NodeFile::plain("/kind/version", version.to_string())]).await?;
        if version.minor() < 24 {
            // These kubelets are given the cgroupfs driver, and the runtime must agree with them.
            let edit = "s/SystemdCgroup = true/SystemdCgroup = false/";
            builder.command(["sed", "-i", edit, base::CONTAINERD_CONFIG]).run().await?;
        }
        Ok(version)
    }

    async fn step<T>(&self, doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.engine.reporter().step(Step::Other(doing.into()), work).await
    }
}
