//! The interface between rekind and a container engine.
//!
//! A provider knows containers, images and networks, and nothing of Kubernetes. It implements
//! [`Provider`], whose requests and replies are in [`message`].

#[doc(hidden)]
pub mod abi;
mod call;
mod definition;
mod error;
#[doc(hidden)]
pub mod export;
pub mod message;
pub mod process;
mod provider;
#[cfg(any(test, feature = "schema"))]
mod schema;
mod stream;
#[doc(hidden)]
pub mod support;

pub use async_trait::async_trait;

pub use call::{Call, Event, Events};
pub use definition::{Definition, PROTOCOL};
pub use error::{Error, ErrorKind, Result};
pub use provider::{Provider, Remote, Transport};
#[cfg(any(test, feature = "schema"))]
pub use schema::schema;
pub use stream::{Input, Output, pipe};
