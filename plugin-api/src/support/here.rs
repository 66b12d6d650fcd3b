//! Whether an engine behind a socket is on this machine. A socket can be forwarded from anywhere.

use std::fs;
use std::path::Path;

/// This machine, as an engine would describe it if it ran here. Empty except on Linux.
#[derive(Debug, Clone, Default)]
pub struct Here {
    /// The kernel's release.
    pub kernel: String,
    /// The host name.
    pub name: String,
    /// Whether this process is in a container, whose name and files are not its machine's.
    pub is_container: bool,
}

impl Here {
    /// Asks the kernel.
    pub fn read() -> Self {
        // Windows would look for these files on the current drive.
        if !cfg!(target_os = "linux") {
            return Self::default();
        }
        let setting = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        let [kernel, name] = ["osrelease", "hostname"]
            .map(|name| setting(name).map(|text| text.trim().to_owned()).unwrap_or_default());
        let is_container =
            ["/.dockerenv", "/run/.containerenv"].iter().any(|it| Path::new(it).exists());
        Self { kernel, name, is_container }
    }

    /// Whether it runs the engine that gives this account of its machine and of its store's directory.
    ///
    /// A virtual machine can have the same kernel, and under WSL it has the same name too.
    pub fn runs(&self, kernel: &str, name: &str, store: &str) -> bool {
        // Root's store may be in a directory that is closed to the user.
        let has_store = || Path::new(store).try_exists().unwrap_or(true);
        !kernel.is_empty()
            && kernel == self.kernel
            && (self.is_container || name == self.name && has_store())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_the_name_and_the_store_must_all_be_here() {
        let here = Here { kernel: "6.1".into(), name: "laptop".into(), is_container: false };
        assert!(here.runs("6.1", "laptop", "/"));
        assert!(!here.runs("6.8", "laptop", "/"));
        assert!(!here.runs("6.1", "lima", "/"));
        assert!(!here.runs("6.1", "laptop", "/no/such/store"));
        assert!(Here { is_container: true, ..here }.runs("6.1", "outside", "/no/such/store"));
        assert!(!Here::default().runs("", "", "/"));
    }
}
