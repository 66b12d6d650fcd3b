messages! {
    /// What a provider says of itself, before it is opened.
    pub struct Manifest {
        /// Its name, as in its file's name: lower-case letters, digits and underscores.
        pub name: String,
        /// Its own version, in semver.
        pub version: String,
        /// The protocol version that it was written for, in semver.
        pub protocol: String,
        /// What it asks of the host's protocol version, such as `>=1.4`. None accepts any with
        /// the same major version.
        pub requires: Option<String>,
        /// What it can do beyond the required methods.
        pub capabilities: Vec<String>,
    }

    /// Asks for an instance of a provider.
    pub struct Open {
        /// The protocol version that both sides speak: the lower of theirs.
        pub protocol: String,
        /// The alias by which the user asked for the provider, if not by its name: `finch`.
        pub variant: Option<String>,
    }
}
