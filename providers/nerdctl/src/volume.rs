//! Named volumes.

use rekind_plugin_api::Result;
use rekind_plugin_api::message::Volumes;

use crate::program::Program;
use crate::record::text;

/// Of one that exists, nerdctl only warns.
pub(crate) async fn ensure(program: &Program, name: &str) -> Result<()> {
    program.run(&["volume", "create", "--", name]).await
}

pub(crate) async fn list(program: &Program) -> Result<Volumes> {
    let volumes = program.ask(&["volume", "ls", "--format={{json .}}"]).await?;
    Ok(Volumes { names: volumes.iter().map(|volume| text(&volume["Name"]).into()).collect() })
}
