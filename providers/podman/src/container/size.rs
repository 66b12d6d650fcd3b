//! What containers have on disk.

use hyper::Method;
use rekind_plugin_api::Result;
use rekind_plugin_api::message::Sizes;
use rekind_plugin_api::support::sizes::Tally;
use serde_json::Value;

use crate::connection::Api;

pub(crate) async fn sizes(api: &Api, names: &[String]) -> Result<Sizes> {
    let mut tally = Tally::default();
    for name in names {
        let inspect = api.http.libpod(Method::GET, super::path(name, "json")).query("size", true);
        tally.add(name, inspect.read().await)?;
    }
    // Podman measures a volume only together with all else that it stores.
    let usage: Value = api.http.libpod(Method::GET, "system/df").read().await?;
    Ok(tally.finish(&usage["Volumes"], "VolumeName", "/Size"))
}
