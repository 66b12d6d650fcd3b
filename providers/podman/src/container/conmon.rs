//! Ends the monitors of a removed container's commands.
//!
//! For each command run through the API, Podman leaves two `conmon` processes asleep for 300 s,
//! after which they tidy the command's record away. No request shortens that, and the records have
//! gone with the container.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Returns how many were ended.
pub(super) fn dismiss(container_id: &str) -> usize {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let monitors = processes.filter_map(|process| {
        let id = process.file_name().to_str()?.parse().ok()?;
        // Unlike the command line, the name can be read without waiting for the process.
        fs::read(process.path().join("comm")).ok().filter(|name| name == b"conmon\n")?;
        let command = fs::read(process.path().join("cmdline")).ok()?;
        monitors_exec(&command, container_id).then_some(Pid::from_raw(id))
    });
    monitors.filter(|monitor| kill(*monitor, Signal::SIGKILL).is_ok()).count()
}

fn monitors_exec(command: &[u8], container_id: &str) -> bool {
    let arguments: Vec<&[u8]> = command.split(|byte| *byte == 0).collect();
    arguments.contains(&b"--exit-delay".as_slice())
        && arguments.windows(2).any(|pair| pair == [b"-c", container_id.as_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_that_containers_exec_monitors_match() {
        let matches = |line: &str| monitors_exec(line.replace(' ', "\0").as_bytes(), "abc");
        assert!(matches("/usr/bin/conmon -c abc -u e1 --exit-delay 300"));
        assert!(!matches("/usr/bin/conmon -c abc -u abc"));
        assert!(!matches("/usr/bin/conmon -c abcd -n abc --exit-delay 300"));
    }
}
