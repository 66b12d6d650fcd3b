//! containerd's part of a new node's files.

use crate::Result;
use crate::engine::Engine;
use crate::model::paths::CONTAINERD_CONFIG;
use crate::model::{Config, NodeConfig, NodeFile, Survey};
use crate::plan::{BringUpEnv, CA_CERTIFICATES, containerd, registry};

/// What containerd needs beyond the image: the user's config, patches, mirrors and CA certificates.
pub(crate) async fn files(
    engine: &Engine,
    config: &Config,
    node: &NodeConfig,
    survey: &Survey,
    network: &str,
) -> Result<(Vec<NodeFile>, BringUpEnv)> {
    let (mut files, mut settings) = (Vec::new(), BringUpEnv::new());
    files.extend(authorities(config));
    settings.extend((!files.is_empty()).then(|| ("NEW_AUTHORITIES", "yes".into())));
    let mounted = survey.mounted_containerd_config.as_deref();
    let adopted = mounted.map(|it| containerd::adopt(it, &survey.containerd_config)).transpose()?;
    files.extend(adopted.clone().map(|text| NodeFile::secret(CONTAINERD_CONFIG, text)));
    let patches = registry::containerd_patches(config, network)?;
    if patches != Default::default() {
        let major = major_version(engine, &node.name).await?;
        let patched = containerd::patch(
            adopted.as_ref().unwrap_or(&survey.containerd_config),
            major,
            &patches,
            engine.reporter(),
        )?;
        // They can hold registry passwords.
        files.extend(patched.into_iter().map(|(path, text)| NodeFile::secret(path, text)));
    }
    settings.extend((!files.is_empty()).then(|| ("RESTART_CONTAINERD", "yes".into())));
    Ok((files, settings))
}

/// A file for each of the user's CA certificates.
pub(crate) fn authorities(config: &Config) -> impl Iterator<Item = NodeFile> {
    let numbered = config.settings.ca_certificates.iter().enumerate();
    numbered.map(|(index, pem)| NodeFile::plain(format!("{CA_CERTIFICATES}-{index}.crt"), &**pem))
}

pub(crate) async fn major_version(engine: &Engine, node: &str) -> Result<u64> {
    let banner = engine.command(node, ["containerd", "--version"]).run().await?;
    Ok(containerd_major(&String::from_utf8_lossy(&banner)))
}

/// containerd reads one `hosts.toml` for a registry, and the user's own comes before ours.
pub(crate) async fn warn_of_hidden_engine_images(engine: &Engine, node: &str) -> Result<()> {
    let url = registry::engine_images_url();
    let line = r#"grep -sLF -- "$0" /etc/containerd/certs.d/*/hosts.toml /etc/docker/certs.d/*/hosts.toml"#;
    let listed = engine.command(node, ["/bin/sh", "-c", line, &url]).finish().await?;
    for file in String::from_utf8_lossy(&listed.output).lines() {
        engine.reporter().warn(
            format!("{file} in {node} keeps the engine's images of that registry from pods"),
            format!("make `[host.\"{url}\"]` its first host"),
        );
    }
    Ok(())
}

/// From `containerd github.com/containerd/containerd/v2 v2.3.4 abc`. What is unreadable is new.
fn containerd_major(banner: &str) -> u64 {
    let version = banner.split_whitespace().nth(2).unwrap_or_default().trim_start_matches('v');
    version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(2)
}

#[cfg(test)]
mod tests {
    use super::containerd_major;

    #[test]
    fn containerd_is_dated_by_its_banner() {
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24"),
            1
        );
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd v1.7.15 926c958"),
            1
        );
        assert_eq!(
            containerd_major("containerd github.com/containerd/containerd/v2 2.3.4+unknown"),
            2
        );
    }
}
