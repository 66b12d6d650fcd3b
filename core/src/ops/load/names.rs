//! The names that an image gets in a node, so that a pod can use the one that the user gave.

use rekind_plugin_api::message::Image;
use rekind_plugin_api::support::reference::DOCKER_HUB;

use crate::model::Reference;

/// How the names start that images have until they are unpacked.
pub(super) const STAGING: &str = "localhost/rekind-loading:";

/// The normalised names for `image`, which an engine found under `given`.
pub(super) fn for_node(given: &str, image: &Image) -> Vec<String> {
    let normalize = |name: &str| Some(name.parse::<Reference>().ok()?.normalized());
    // A short ID is a name like any other to the kubelet, which adds `:latest`.
    let own = normalize(given).filter(|_| !is_full_id(given, &image.id));
    // An engine may find `app:dev` under `localhost/app:dev`, and pods then use either.
    let spellings = [format!("/{given}"), format!("/{given}:latest")];
    let wanted = |name: &&String| {
        hex(&image.id).starts_with(hex(given)) || spellings.iter().any(|end| name.ends_with(end))
    };
    let mut names = Vec::from_iter(own);
    extend(&mut names, image.names.iter().filter(wanted).filter_map(|name| normalize(name)));
    or_unnamed(names, &image.id)
}

/// The engine's name for `image`, if that is what a pod means by `wanted`. Podman puts `localhost/` in
/// front of a name with no registry, and Kubernetes `docker.io/`.
pub(super) fn held_as<'a>(wanted: &str, image: &'a Image) -> Option<&'a String> {
    let wanted: Reference = wanted.parse().ok()?;
    let meant = [wanted.normalized(), format!("localhost/{}", shortest(&wanted))];
    let is_meant = |own: Reference| match wanted.registry() {
        DOCKER_HUB => meant.contains(&own.normalized()),
        _ => meant[0] == own.normalized(),
    };
    image.names.iter().find(|name| name.parse().is_ok_and(is_meant))
}

/// A tagged name as the user would have typed it.
pub(super) fn shortest(name: &Reference) -> String {
    let spelling = name.spellings().into_iter().min_by_key(String::len);
    format!("{}:{}", spelling.unwrap_or_default(), name.version())
}

/// containerd keeps no image that has no name, so such an image is called after its ID.
pub(super) fn or_unnamed(mut names: Vec<String>, id: &str) -> Vec<String> {
    if names.is_empty() {
        let short: String = hex(id).chars().filter(char::is_ascii_hexdigit).take(12).collect();
        names.push(format!("localhost/unnamed:{short}"));
    }
    names
}

pub(super) fn is_full_id(given: &str, id: &str) -> bool {
    hex(given) == hex(id)
}

/// Adds those of `more` that are new.
pub(super) fn extend(names: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for name in more {
        if !names.contains(&name) {
            names.push(name);
        }
    }
}

fn hex(id: &str) -> &str {
    id.strip_prefix("sha256:").unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_gets_only_an_image_of_that_very_name() {
        let gets = |wanted, held: &str| {
            held_as(wanted, &Image { names: vec![held.into()], ..Image::default() }).is_some()
        };
        for held in ["web:latest", "docker.io/library/web:latest", "localhost/web:latest"] {
            assert!(gets("docker.io/library/web:latest", held), "{held}");
        }
        assert!(gets("docker.io/me/web:1", "localhost/me/web:1"));
        assert!(gets("localhost:5000/web:1", "localhost:5000/web:1"));
        for held in ["quay.io/web:1", "localhost/me/web:1", "web:2"] {
            assert!(!gets("docker.io/library/web:1", held), "{held}");
        }
        assert!(!gets("quay.io/web:1", "localhost/quay.io/web:1"));
        assert!(!gets("localhost/web:1", "web:1"));
    }

    #[test]
    fn the_name_given_comes_first_and_in_full() {
        let hex = "c0ffee12".repeat(8);
        let id = format!("sha256:{hex}");
        let pinned = format!("depot.example.test/team/app@sha256:{}", "5".repeat(64));
        let tagged_and_pinned = pinned.replace('@', ":1@");
        let cases: &[(&str, &[&str], &[&str])] = &[
            ("web:two", &["web:one", "web:two"], &["docker.io/library/web:two"]),
            (
                "web:dev",
                &["localhost/web:dev"],
                &["docker.io/library/web:dev", "localhost/web:dev"],
            ),
            (
                "me/web",
                &["localhost/me/web:latest"],
                &["docker.io/me/web:latest", "localhost/me/web:latest"],
            ),
            (
                "localhost/web:dev",
                &["localhost/web:dev", "localhost/db:dev"],
                &["localhost/web:dev"],
            ),
            ("localhost:5111/web", &["localhost:5111/web:latest"], &["localhost:5111/web:latest"]),
            (&pinned, &[], &[&pinned]),
            (&tagged_and_pinned, &[], &[&pinned]),
            ("c0ffee", &["web:1"], &["docker.io/library/c0ffee:latest", "docker.io/library/web:1"]),
            (&id, &["web:1"], &["docker.io/library/web:1"]),
            (&hex, &[], &["localhost/unnamed:c0ffee12c0ff"]),
        ];
        for (given, known, expected) in cases {
            let names = known.iter().map(ToString::to_string).collect();
            let image = Image { id: id.clone(), names, ..Image::default() };
            assert_eq!(for_node(given, &image), *expected, "{given}");
        }
    }
}
