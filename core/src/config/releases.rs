//! The node images that `kubernetesVersion` chooses among.

use super::DEFAULT_IMAGE;
use super::field::Field;
use super::findings::shown;

/// Newest first, which is the one that a minor version means. The others stay for those who pin them.
const IMAGES: [&str; 8] = [
    DEFAULT_IMAGE,
    "kindest/node:v1.36.4@sha256:099e049362a1526b2db71494e1947aae99bd16290d7c895f2b7ea312e3cbfaed",
    "kindest/node:v1.36.1@sha256:3489c7674813ba5d8b1a9977baea8a6e553784dab7b84759d1014dbd78f7ebd5",
    "kindest/node:v1.35.8@sha256:07b2536e30b803ed61d1677a79df6115f798ce64c80f9e22f6ed45afd09323c0",
    "kindest/node:v1.35.5@sha256:ce977ae6d65918d0b58a5f8b5e940429c2ce42fa3a5619ec2bbc60b949c0ac95",
    "kindest/node:v1.34.11@sha256:44e222ee2132dab25ff87301682f89eb82c7880ea3a1bf543bfe9708fd08d67d",
    "kindest/node:v1.34.8@sha256:02722c2dedddcfc00febf5d27fbeb9b7b2c14294c82109ff4a85d89ac9ba3256",
    "kindest/node:v1.33.12@sha256:3f5c8443c620245e4d355cfe09e96a91ead32ceaa569d3f1ca9edf0cb2fe2ff4",
];

fn version(image: &str) -> &str {
    image.split([':', '@']).nth(1).unwrap_or_default().trim_start_matches('v')
}

/// For `1.34`, `v1.34` or `v1.34.11`.
pub(super) fn image(field: &Field) -> Option<&'static str> {
    let given = field.text()?;
    let prefix = format!("{}.", given.strip_prefix('v').unwrap_or(given));
    let is_meant =
        |image: &&str| format!("{}.", version(image)).starts_with(&prefix) && prefix != "1.";
    IMAGES.into_iter().find(is_meant).or_else(|| {
        let (given, known) = (shown(given), IMAGES.map(version).join(", "));
        field.fault(format!(
            "no image is pinned for Kubernetes {given}; use one of {known}, or name an image"
        ));
        None
    })
}
