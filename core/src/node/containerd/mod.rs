//! containerd in a node whose files this machine can see.

mod grpc;
mod socket;

pub(crate) use self::socket::Socket;
