//! The ports on the user's loopback that a cluster may reach.
//!
//! They are recorded here and not in the cluster, where any manifest could ask for any port.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Daemon, dirs, notes};
use crate::Result;

const DIRECTORY: &str = "host-services";

/// Lets one Service lead to one port.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub namespace: String,
    pub name: String,
    /// Another Service of that name has no part in it.
    pub uid: String,
    pub host_port: u16,
}

impl Grant {
    /// A file that cannot be read grants nothing.
    pub(crate) fn all(cluster: &str) -> Vec<Self> {
        let files = dirs::cluster_file(cluster, DIRECTORY).into_iter().flat_map(fs::read_dir);
        let paths = files.flatten().flatten().map(|file| file.path());
        let own = paths.filter(|path| path.extension() == Some("json".as_ref()));
        own.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    pub(crate) fn find(cluster: &str, namespace: &str, name: &str) -> Option<Self> {
        Self::all(cluster).into_iter().find(|it| it.namespace == namespace && it.name == name)
    }

    pub(crate) fn save(&self, cluster: &str) -> Result<()> {
        notes::write(self.path(cluster), self)
    }

    pub(crate) fn revoke(&self, cluster: &str) {
        let _ = self.path(cluster).map(fs::remove_file);
        self.daemon(cluster).remove_log();
    }

    pub(crate) fn revoke_all(cluster: &str) {
        let _ = dirs::cluster_file(cluster, DIRECTORY).map(fs::remove_dir_all);
    }

    /// The process that carries its connections.
    pub(crate) fn daemon(&self, cluster: &str) -> Daemon {
        Daemon::host_service(cluster, &self.namespace, &self.name, self.stem())
    }

    fn stem(&self) -> String {
        format!("{DIRECTORY}/{}.{}", self.namespace, self.name)
    }

    fn path(&self, cluster: &str) -> Option<PathBuf> {
        dirs::cluster_file(cluster, &format!("{}.json", self.stem()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_its_clusters_alone_until_it_is_revoked() {
        let grant = |name: &str| Grant {
            namespace: "n".into(),
            name: name.into(),
            uid: "u".into(),
            host_port: 1,
        };
        ["db", "hook"].into_iter().try_for_each(|name| grant(name).save("a")).unwrap();
        assert_eq!((Grant::all("a").len(), Grant::all("b").len()), (2, 0));
        grant("db").revoke("a");
        assert_eq!(Grant::all("a"), [grant("hook")]);
        Grant::revoke_all("a");
        assert_eq!(Grant::find("a", "n", "hook"), None);
    }
}
