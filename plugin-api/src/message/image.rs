use std::collections::BTreeMap;

messages! {
    /// An image in the engine's store.
    pub struct Image {
        /// The engine's ID for it, with `sha256:`: the digest of its config, manifest or index.
        pub id: String,
        /// Its tagged names, as the engine spells them.
        pub names: Vec<String>,
        /// The processor that it was built for: `amd64`, `arm64`.
        pub architecture: String,
        /// The program that it runs.
        pub entrypoint: Vec<String>,
        /// The arguments that follow the entrypoint.
        pub command: Vec<String>,
        /// About how large its archive is.
        pub size_bytes: Option<u64>,
    }

    /// Asks for an image, of which the caller has some layers.
    pub struct SaveExcept {
        /// The image.
        pub name: String,
        /// The size of each of those, by its digest in an earlier archive. Many may be other images'.
        pub layers: BTreeMap<String, u64>,
    }

    /// What proves the user to a registry. It must never be logged.
    pub struct Credentials {
        /// The user's name.
        pub username: String,
        /// The password, or an access token in its place.
        pub password: String,
        /// Instead of those two, a token that is exchanged for access.
        pub identity_token: String,
    }

    /// Asks for a container to be stored as an image.
    pub struct Commit {
        /// The container.
        pub container: String,
        /// The name of the new image.
        pub image: String,
        /// Its entrypoint, which no further arguments follow.
        pub entrypoint: Vec<String>,
    }
}
