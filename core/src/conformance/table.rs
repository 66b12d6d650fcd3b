//! The requirements, in the order in which they are tried.

use futures_util::future::BoxFuture;

use super::{Checked, Fixture, connect, containers, engine, exec, images, system, volumes};

pub(super) struct Row {
    pub name: &'static str,
    /// Earlier rows that must have passed, since this one uses what they made.
    pub needs: &'static [&'static str],
    pub check: fn(&Fixture) -> BoxFuture<'_, Checked>,
}

macro_rules! rows {
    ($($name:expr, $needs:expr => $check:path;)*) => {
        &[$(Row { name: $name, needs: &$needs, check: |fixture| Box::pin($check(fixture)) }),*]
    };
}

const ENGINE: &str = "engine.probe: the engine answers";
const INFO: &str = "engine.info: describes the engine";
const IMAGE: &str = "image.load: stores an archive's image under its names";
const RUNNABLE: &str = "image.inspect: finds an image that the engine can run";
const NETWORK: &str = "network.ensure: makes a network";
const CREATED: &str = "container.create: makes a container and does not start it";
const RUNNING: &str = "container.start: starts it, and may be repeated";
const EXEC: &str = "container.exec: runs a command";
const STOPPED: &str = "container.stop: sends the image's stop signal, and may be repeated";
const RESTARTED: &str =
    "container.start: starts it again, with its volume as it was unless it is volatile";
const SYSTEM: &str = "system container: is process 1, with a terminal";
const VOLUME: &str = "volume.ensure: makes a volume, and may be repeated";
const SHARED: &str = "container.create: shares a volume, read-only and offline";

pub(super) const ROWS: &[Row] = rows! {
    ENGINE, [] => engine::probe;
    INFO, [ENGINE] => engine::info;

    IMAGE, [INFO] => images::load;
    "image.load: refuses what is not an archive", [ENGINE] => images::load_rubbish;
    "image.inspect: describes an image, by name or ID", [IMAGE] => images::inspect;
    "image.save: writes an archive that restores a removed name", [IMAGE] => images::save;
    "image.save_except: writes a layer that is not excepted", [IMAGE] => images::save_except;
    "image.*: a missing image is not_found", [ENGINE] => images::not_found;
    "image.pull: fails when the registry does not answer", [ENGINE] => images::pull;
    "registry.login: a registry with no login is not_found", [ENGINE] => images::no_login;
    RUNNABLE, [INFO] => images::runnable;

    NETWORK, [ENGINE] => engine::network;
    "network.ensure: describes a network that exists", [NETWORK] => engine::network_again;

    "container.admit: admits a container, and does not make it", [RUNNABLE] => containers::admit;
    CREATED, [RUNNABLE, NETWORK] => containers::create;
    "container.create: a taken name is already_exists", [CREATED] => containers::already_exists;
    "container.*: a missing container is not_found", [ENGINE] => containers::not_found;
    RUNNING, [CREATED] => containers::start;

    EXEC, [RUNNING] => exec::runs;
    "container.exec: returns the exit status", [EXEC] => exec::exit_status;
    "container.exec: keeps output and errors apart", [EXEC] => exec::separate_errors;
    "container.exec: keeps arguments as text", [EXEC] => exec::arguments;
    "container.exec: passes on the end of input", [EXEC] => exec::end_of_input;
    "container.exec: carries megabytes both ways at once", [EXEC] => exec::binary;
    "container.exec: converses while the input is open", [EXEC] => exec::converses;
    "container.exec: ends when the command leaves its input unread", [EXEC] => exec::unread_input;
    "container.exec: can be cancelled", [EXEC] => exec::cancel;

    "container.create: sets the host name and environment", [EXEC] => containers::environment;
    "container.create: mounts a tmpfs and volumes", [EXEC] => containers::file_systems;
    "container.sizes: counts a container's files and its volumes'", [EXEC] => containers::sizes;
    "container.create: mounts a directory read-only", [EXEC] => containers::read_only_mount;
    "container.create: sets sysctls", [EXEC] => containers::sysctls;
    "container.create: gives only the Linux capabilities asked for", [EXEC] => containers::capabilities;
    "container.create: gives the addresses asked for", [EXEC] => containers::addresses;
    "container.create: publishes given and chosen ports", [RUNNING] => containers::ports;
    "container.create: a published port carries traffic", [RUNNING] => containers::traffic;
    "container.root: shows the container's files", [EXEC] => containers::root;
    "container.logs: has output and errors", [RUNNING] => containers::logs;

    SYSTEM, [RUNNABLE, NETWORK] => system::start;
    "system container: can mount", [SYSTEM, EXEC] => system::mounts;
    "system container: can gain privileges", [SYSTEM, EXEC] => system::new_privileges;
    "system container: has writable cgroups and no process limit", [SYSTEM, EXEC] => system::cgroups;
    "system container: has FUSE and the kernel's modules", [SYSTEM, EXEC] => system::kernel;

    STOPPED, [RUNNING] => containers::stop;
    "container.list: selects by label and value, stopped ones too", [STOPPED, SYSTEM] => containers::list;
    "container.inspect: lists the networks that it will join", [STOPPED] => connect::stopped_networks;
    "container.commit: stores a container as an image", [STOPPED] => images::commit;
    RESTARTED, [STOPPED, EXEC] => containers::restart;
    "container.start: keeps the addresses", [RESTARTED] => containers::addresses;
    "container.start: keeps the ports", [RESTARTED] => containers::ports;
    "container.start: starts one whose stop was abandoned", [SYSTEM, EXEC] => system::start_while_stopping;

    "network.connect: changes nothing if it is on the network", [RESTARTED] => connect::already_connected;
    "network.connect: gives a stopped container a network and an address", [RESTARTED] => connect::second_network;

    VOLUME, [ENGINE] => volumes::ensure;
    SHARED, [VOLUME, EXEC] => volumes::shared;
    "volume.remove: removes only a volume that no container mounts", [SHARED] => volumes::remove;

    "container.remove: kills at once", [SYSTEM] => system::remove;
    "container.remove: frees the name, address, ports and volumes", [EXEC] => containers::replace;
    "container.start: starts several at the same time", [SYSTEM] => system::parallel;
    "network.remove: removes a network", [NETWORK] => engine::remove_network;
    "image.remove: the image goes with its last name", [IMAGE] => images::remove;
};
