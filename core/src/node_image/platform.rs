//! Building for another processor than the engine's.
//!
//! An engine pulls a name for its own processor, but a digest as it is. So the registry is asked for
//! the digest, which also leaves the user's image of that name alone.

use serde_json::Value;
use ureq::http::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};

use crate::engine::Engine;
use crate::host::download::{Url, background};
use crate::model::Reference;
use crate::util::error::Context;
use crate::{Error, ErrorKind, Reporter, Result};

const INDEX_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub(super) fn check<'a>(architecture: &'a str, reporter: &Reporter) -> Result<&'a str> {
    let hint = "the usual ones are amd64 and arm64";
    match architecture {
        "amd64" | "x86_64" => return Ok("amd64"),
        "arm64" | "aarch64" => return Ok("arm64"),
        other if other.is_empty() || !other.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            return Err(Error::of(
                ErrorKind::InvalidInput,
                format!("{other:?} is not an architecture"),
            )
            .with_hint(hint));
        }
        other => reporter.warn(format!("node images for {other} are untested"), hint),
    }
    Ok(architecture)
}

/// Adds a hint to the fault of a container that could not start.
pub(super) fn explain(error: Error, architecture: &str) -> Error {
    error.with_hint(format!(
        "the base must have bash and tar, and the engine must be able to run {architecture} programs, \
         if need be through qemu-user-static"
    ))
}

/// Makes sure that the engine has this image for this processor, and returns its name there.
pub(super) async fn ensure_image(
    engine: &Engine,
    name: &str,
    architecture: &str,
) -> Result<String> {
    let foreign = match engine.image(name).await? {
        Some(present) => present.architecture != architecture,
        None => engine.info().await?.architecture != architecture,
    };
    let mut wanted = name.to_owned();
    if foreign {
        let (reference, architecture) = (name.parse()?, architecture.to_owned());
        match background::run(move |_| pin(&reference, &architecture)).await? {
            Ok(pinned) => wanted = pinned,
            // It may be an image for that one processor, or one that only the engine may read.
            Err(error) => tracing::debug!("{error}"),
        }
    }
    let (name, image) = engine.ensure_image(&wanted).await?;
    if image.architecture != architecture && !image.architecture.is_empty() {
        return Err(Error::new(format!(
            "{name} is for {}, not for {architecture}",
            image.architecture
        ))
        .with_hint(format!("pull it with `--platform linux/{architecture}`, then try again")));
    }
    Ok(name)
}

/// The name, by digest, of one processor's image in a public index. This blocks.
fn pin(image: &Reference, architecture: &str) -> Result<String> {
    let (registry, repository) = (image.registry(), image.repository());
    let server = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let version = image.digest().or(image.tag()).unwrap_or("latest");
    let address = format!("{server}/v2/{repository}/manifests/{version}");
    let plain: Url = format!("http://{address}").parse()?;
    let url = if plain.is_loopback() { plain } else { format!("https://{address}").parse()? };

    let accept = (ACCEPT.as_str(), INDEX_TYPES);
    let mut response = url.get(&[accept])?;
    let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    if let Some(issuer) = challenge.and_then(|challenge| token_issuer(challenge, repository)) {
        let grant = json(&issuer, issuer.get(&[])?)?;
        let token = grant["token"].as_str().or(grant["access_token"].as_str()).unwrap_or_default();
        response = url.get(&[accept, (AUTHORIZATION.as_str(), &format!("Bearer {token}"))])?;
    }
    let index = json(&url, response)?;
    let fits = |entry: &&Value| {
        entry["platform"]["os"] == "linux" && entry["platform"]["architecture"] == architecture
    };
    let entry = index["manifests"].as_array().into_iter().flatten().find(fits);
    let digest = entry.and_then(|entry| entry["digest"].as_str());
    let digest = digest.ok_or_else(|| {
        Error::of(ErrorKind::NotFound, format!("{image} lists no {architecture} image"))
    })?;
    Ok(format!("{registry}/{repository}@{digest}").parse::<Reference>()?.normalized())
}

fn json(url: &Url, response: ureq::http::Response<ureq::Body>) -> Result<Value> {
    serde_json::from_str(&url.text_of(response)?).context(format!("cannot read {url}"))
}

/// Where a registry's challenge says that an anonymous token is to be had.
fn token_issuer(challenge: &str, repository: &str) -> Option<Url> {
    let parameters = challenge.strip_prefix("Bearer ")?;
    let parameter = |name| parameters.split_once(&format!("{name}=\""))?.1.split('"').next();
    let (realm, service) = (parameter("realm")?, parameter("service").unwrap_or_default());
    format!("{realm}?service={service}&scope=repository:{repository}:pull").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_leads_to_a_token_for_pulling() {
        let challenge =
            r#"Bearer realm="https://auth.test/token",service="hub",scope="a:b:pull,push""#;
        let expected = "https://auth.test/token?service=hub&scope=repository:kindest/base:pull";
        assert_eq!(token_issuer(challenge, "kindest/base"), expected.parse().ok());
        assert_eq!(token_issuer(r#"Basic realm="https://auth.test""#, "kindest/base"), None);
    }

    #[test]
    fn rare_architectures_draw_a_warning_and_nonsense_an_error() {
        let (reporter, events) = Reporter::recording();
        assert_eq!(check("aarch64", &reporter).unwrap(), "arm64");
        assert!(check("linux/arm64", &reporter).is_err());
        assert_eq!(events().len(), 0);
        assert_eq!(check("s390x", &reporter).unwrap(), "s390x");
        assert_eq!(events().len(), 1);
    }
}
