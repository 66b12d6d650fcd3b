//! Finds a running container's files through `/proc`.

use std::fs;

use rekind_plugin_api::Result;
use rekind_plugin_api::message::Root;
use serde::Deserialize;

use crate::connection::Api;
use crate::json;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Inspected {
    id: String,
    state: Process,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Process {
    pid: u32,
}

pub(crate) async fn root(api: &Api, name: &str) -> Result<Root> {
    let Inspected { id, state } = json::read(super::report(api, name).await?)?;
    let process = format!("/proc/{}", state.pid);
    let mounts = fs::read_to_string(format!("{process}/mountinfo")).unwrap_or_default();
    let path = format!("{process}/root");
    let is_open = belong_to(&mounts, &id) && fs::metadata(&path).is_ok();
    Ok(Root { path: is_open.then_some(path) })
}

/// If Podman runs on another machine, or we in a container, the process ID is somebody else's.
/// Podman mounts a container's `/etc/hostname` from a directory that has the container's ID.
fn belong_to(mountinfo: &str, id: &str) -> bool {
    let own = format!("/{id}/userdata/hostname /etc/hostname ");
    mountinfo.contains(&own)
}

#[cfg(test)]
mod tests {
    use super::belong_to;

    #[test]
    fn only_the_containers_own_process_is_taken_for_it() {
        let inside =
            "9 8 0:5 /containers/overlay-containers/abc/userdata/hostname /etc/hostname rw - tmpfs";
        let outside = "9 8 0:6 / /storage/overlay-containers/abc/userdata/shm rw - tmpfs";
        assert!(belong_to(inside, "abc"));
        assert!(!belong_to(inside, "bc") && !belong_to(inside, "") && !belong_to(outside, "abc"));
    }
}
