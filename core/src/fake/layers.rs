//! What the layer store's script does to a fake volume. A node image has one layer.

use super::world::World;

/// The entries that a node has taken, a line each.
pub(crate) const LINKS: &str = "/links";
const UNSOUND: i32 = 77;

/// Has a node take the entries before `--`. Returns the command that follows, or else the status.
pub(super) fn take<'a>(
    world: &mut World,
    node: &str,
    words: &'a [&'a str],
) -> Result<&'a [&'a str], i32> {
    let ["/bin/bash", _, _, "layers", "boot" | "relink", rest @ ..] = words else {
        return Ok(words);
    };
    let (entries, command) = rest.split_at(rest.iter().position(|word| *word == "--").unwrap());
    let names = Vec::from_iter(entries.iter().map(|entry| entry.split('@').next().unwrap()));
    let volume = &world.volumes[&world.containers[node].spec.shared_volumes[0].name];
    if !names.iter().all(|name| volume.contains(*name)) {
        return Err(UNSOUND);
    }
    world.container(node).files.insert(LINKS.into(), names.join("\n"));
    Ok(&command[1..])
}

/// What any other verb prints.
pub(super) fn run(world: &mut World, container: &str, verb: &str, input: &[u8]) -> String {
    let (container, kept) = (&world.containers[container], String::from_utf8_lossy(input));
    let volume = world.volumes.get_mut(&container.spec.shared_volumes[0].name).unwrap();
    if matches!(verb, "template" | "sweep") {
        volume.retain(|entry| kept.contains(entry));
    }
    match verb {
        "links" => container.file(LINKS).into(),
        "template" => {
            let (writer, size) = (&container.spec.env["REKIND_WRITER"], world.layer_kibibytes);
            let [layer, template] = ["layer", "template"].map(|kind| format!("{kind}-1.{writer}"));
            let report = format!("{layer}\n{template}\n\n{layer} 1.0 {size}\n{template} 1.0 1\n");
            volume.extend([layer, template]);
            report
        }
        _ => String::new(),
    }
}
