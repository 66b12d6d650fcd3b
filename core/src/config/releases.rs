//! The node images that `kubernetesVersion` chooses among.

use super::DEFAULT_IMAGE;
use super::field::Field;
use super::findings::shown;

const IMAGES: [&str; 4] = [
    DEFAULT_IMAGE,
    "kindest/node:v1.35.5@sha256:ce977ae6d65918d0b58a5f8b5e940429c2ce42fa3a5619ec2bbc60b949c0ac95",
    "kindest/node:v1.34.8@sha256:02722c2dedddcfc00febf5d27fbeb9b7b2c14294c82109ff4a85d89ac9ba3256",
    "kindest/node:v1.33.12@sha256:3f5c8443c620245e4d355cfe09e96a91ead32ceaa569d3f1ca9edf0cb2fe2ff4",
];

fn version(image: &str) -> &str {
    image.split([':', '@']).nth(1).unwrap_or_default().trim_start_matches('v')
}

/// For `1.34`, `v1.34` or `v1.34.8`.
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
