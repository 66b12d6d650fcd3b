//! Comparing the data of etcd's members.
//!
//! A member does so itself as it starts, but only with peers that already answer. When all start
//! together, none does.

use futures_util::future::try_join_all;
use serde_json::Value;

use super::{Cluster, NodeRole};
use crate::json::Json;
use crate::node::Member;
use crate::{Error, Result};

impl Cluster {
    /// Fails if the members' data differs, and keeps those that are outvoted from serving theirs.
    pub(super) async fn compare_etcd_members(&self) -> Result<()> {
        let names: Vec<_> = self.nodes_with(NodeRole::ControlPlane).map(|it| it.name()).collect();
        let member = |name| Member::new(&self.engine, name);
        let [first, _, ..] = names[..] else { return Ok(()) };
        let latest = member(first).etcd_hash("0").await?;
        let Some(revision) = latest["header"]["revision"].as_str() else { return Ok(()) };
        let hashes =
            try_join_all(names.iter().map(async |it| member(it).etcd_hash(revision).await));
        let hashes = hashes.await?;

        let odd: Vec<_> = outvoted(&hashes).filter_map(|index| names.get(index).copied()).collect();
        if odd.is_empty() {
            return Ok(());
        }
        let error =
            Error::new(format!("etcd's data on {} differs from its peers'", odd.join(" and ")));
        if odd.len() == names.len() {
            return Err(error.with_hint("restore a snapshot, or delete the node that is damaged"));
        }
        try_join_all(odd.iter().map(async |it| member(it).ask("restart_etcd", &[]).await)).await?;
        Err(error.with_hint(format!(
            "the others have the cluster's data: run `rekind delete node {1} --name {0}`, \
             and then `rekind create node --role control-plane --name {0}`",
            self.name,
            odd.join(" "),
        )))
    }
}

/// Those that differ from some peer, and have no majority. Hashes compare only if the members have
/// compacted their history alike.
fn outvoted(hashes: &[Value]) -> impl Iterator<Item = usize> {
    hashes.iter().enumerate().filter_map(|(index, own)| {
        let alike = hashes
            .iter()
            .filter(|it| it["compact_revision"].text() == own["compact_revision"].text());
        let differing = alike.filter(|it| it["hash"] != own["hash"]).count();
        (differing > 0 && differing * 2 >= hashes.len()).then_some(index)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_minority_is_the_damaged_one() {
        let outvoted = |hashes: &[(u32, &str)]| {
            let reply =
                |(hash, compacted): &_| json!({ "hash": hash, "compact_revision": compacted });
            super::outvoted(&Vec::from_iter(hashes.iter().map(reply))).collect::<Vec<_>>()
        };
        assert_eq!(outvoted(&[(1, "5"), (2, "5"), (1, "5")]), [1]);
        assert_eq!(outvoted(&[(1, "5"), (2, "5")]), [0, 1]);
        assert!(outvoted(&[(1, "5"), (1, "5"), (2, "9")]).is_empty());
    }
}
