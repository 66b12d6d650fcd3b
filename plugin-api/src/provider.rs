//! The methods of the protocol. One table gives the trait and both directions of its JSON form.

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::*;
use crate::{Call, Error, ErrorKind, Result};

/// Carries a method's JSON request to a provider, and its JSON result back.
#[doc(hidden)]
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, method: &'static str, request: Vec<u8>, call: Call) -> Result<Vec<u8>>;

    /// The error for a result that is not of the method's type.
    fn malformed(&self, method: &'static str, fault: serde_json::Error) -> Error;
}

/// A [`Provider`] on the other side of a [`Transport`].
#[doc(hidden)]
pub struct Remote<T>(pub T);

macro_rules! methods {
    ($($(#[doc = $doc:literal])* $wire:literal => fn $method:ident($request:ty) -> $reply:ty;)*) => {
        /// One container engine.
        ///
        /// Calls may run at the same time. The host cancels a call by dropping its future.
        /// A method that is left out answers [`ErrorKind::Unsupported`].
        #[async_trait]
        pub trait Provider: Send + Sync + 'static {
            $(
                $(#[doc = $doc])*
                #[doc = concat!("\n\nOn the wire: `", $wire, "`.")]
                async fn $method(&self, request: $request, call: Call) -> Result<$reply> {
                    drop((request, call));
                    Err(unsupported($wire))
                }
            )*
        }

        #[async_trait]
        impl<T: Transport> Provider for Remote<T> {
            $(
                async fn $method(&self, request: $request, call: Call) -> Result<$reply> {
                    let reply = self.0.send($wire, encode(&request)?, call).await?;
                    serde_json::from_slice(&reply).map_err(|fault| self.0.malformed($wire, fault))
                }
            )*
        }

        /// Each method's description and message types, by its name.
        #[cfg(any(test, feature = "schema"))]
        pub(crate) fn describe(generator: &mut schemars::SchemaGenerator) -> serde_json::Value {
            use crate::schema::method;
            serde_json::json!({$($wire: method::<$request, $reply>(generator, &[$($doc),*]),)*})
        }

        /// Runs the method that a JSON request names.
        pub(crate) async fn dispatch(
            provider: &dyn Provider,
            method: &str,
            request: &[u8],
            call: Call,
        ) -> Result<Vec<u8>> {
            match method {
                $($wire => encode(&provider.$method(decode(request)?, call).await?),)*
                _ => Err(unsupported(method)),
            }
        }
    };
}

methods! {
    /// Checks, as cheaply as possible, that the engine answers.
    "engine.probe" => fn probe(Empty) -> Probe;
    /// Describes the engine and the machine that it runs on.
    "engine.info" => fn info(Empty) -> EngineInfo;

    /// Describes an image in the engine's store, given a name, a digest reference or an ID.
    "image.inspect" => fn inspect_image(Named) -> Image;
    /// Pulls an image for the engine's own platform, with the user's credentials.
    "image.pull" => fn pull_image(Named) -> Empty;
    /// Writes one image to the output, as an uncompressed Docker or OCI archive.
    "image.save" => fn save_image(Named) -> Empty;
    /// As `image.save`, but an OCI archive may lack the blobs of the given layers.
    /// Needs [`capability::SAVE_EXCEPT`].
    "image.save_except" => fn save_image_except(SaveExcept) -> Empty;
    /// Stores the images of the archive on the input, under the names that it gives them.
    "image.load" => fn load_image(Empty) -> Empty;
    /// Removes a name, and the image with its last name.
    "image.remove" => fn remove_image(Named) -> Empty;

    /// Finds the login that the user has stored for a registry's host, which a path may follow.
    /// With none it is `not_found`. Needs [`capability::LOGINS`].
    "registry.login" => fn find_login(Named) -> Credentials;

    /// Makes a bridge network unless it exists, and describes it.
    "network.ensure" => fn ensure_network(NetworkSpec) -> Network;
    /// Puts a container, running or stopped, on a network, unless it is on it with those addresses.
    /// Needs [`capability::CONNECT`].
    "network.connect" => fn connect_network(Connect) -> Empty;
    /// Removes a network that no container uses.
    "network.remove" => fn remove_network(Named) -> Empty;

    /// Makes a named volume unless it exists. Needs [`capability::VOLUMES`].
    "volume.ensure" => fn ensure_volume(Named) -> Empty;
    /// Lists volumes. Needs [`capability::VOLUMES`].
    "volume.list" => fn list_volumes(Empty) -> Volumes;
    /// Removes a volume, and fails if any container mounts it, even a stopped one.
    /// Needs [`capability::VOLUMES`].
    "volume.remove" => fn remove_volume(Named) -> Empty;

    /// Fails if the engine is certain to refuse these containers, and makes nothing.
    /// Needs [`capability::ADMIT`].
    "container.admit" => fn admit_containers(Admit) -> Empty;
    /// Makes a container from an image that is present, without starting it.
    "container.create" => fn create_container(ContainerSpec) -> Empty;
    /// Makes a container run. One that is paused is resumed, and one that is stopping is started
    /// once it has stopped, even if whoever asked for the stop is gone. Until then, some engines
    /// list it as running.
    "container.start" => fn start_container(Named) -> Empty;
    /// Stops a container in any state. It stays stopped, whatever its `restart`.
    "container.stop" => fn stop_container(Stop) -> Empty;
    /// Kills a container in any state at once, and removes it with its own volumes.
    "container.remove" => fn remove_container(Named) -> Empty;
    /// Lists containers, stopped ones included.
    "container.list" => fn list_containers(Filter) -> Containers;
    /// Describes a container in full.
    "container.inspect" => fn inspect_container(Named) -> ContainerDetails;
    /// Says where this machine sees a running container's files, if it does.
    /// Needs [`capability::ROOT`].
    "container.root" => fn container_root(Named) -> Root;
    /// Measures containers, running or stopped, without their images and shared volumes.
    /// Needs [`capability::SIZES`].
    "container.sizes" => fn container_sizes(Measure) -> Sizes;
    /// Writes what a container has logged so far to the output.
    "container.logs" => fn container_logs(Named) -> Empty;
    /// Runs a command in a container, with the call's streams and no terminal.
    /// A command that fails is a call that succeeds.
    "container.exec" => fn exec(Exec) -> Exit;
    /// Joins the call's input and output to a port of a container, until either side closes.
    /// Needs [`capability::FORWARD`].
    "container.forward" => fn forward_port(Forward) -> Empty;
    /// Stores a container's file system, without its volumes, as an image.
    /// Needs [`capability::COMMIT`].
    "container.commit" => fn commit_container(Commit) -> Empty;
}

fn unsupported(method: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the provider has no method {method}"))
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(message).map_err(|e| Error::other("cannot encode a message").caused_by(&e))
}

pub(crate) fn decode<T: DeserializeOwned>(request: &[u8]) -> Result<T> {
    serde_json::from_slice(request)
        .map_err(|e| Error::new(ErrorKind::Invalid, "malformed request").caused_by(&e))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::{Value, json};

    use super::*;

    struct Idle;
    impl Provider for Idle {}

    fn request() -> Value {
        json!(ContainerSpec {
            volumes: vec![Volume::default()],
            mounts: vec![Mount::default()],
            network: Some(Attachment::default()),
            ports: vec![Port::default()],
            ..ContainerSpec::default()
        })
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn any_request_is_refused_or_arrives_whole(request in damaged(request())) {
            let request = encode(&request).unwrap();
            let answer = dispatch(&Idle, "container.create", &request, Call::default());
            let kind = answer.now_or_never().unwrap().unwrap_err().kind;
            match decode::<ContainerSpec>(&request) {
                Err(_) => assert_eq!(kind, ErrorKind::Invalid),
                Ok(spec) => {
                    assert_eq!(kind, ErrorKind::Unsupported);
                    assert_eq!(decode(&encode(&spec).unwrap()), Ok(spec));
                }
            }
        }
    }
}
