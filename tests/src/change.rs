use crate::Shell;

/// A change to the testbed, which is undone on drop.
#[must_use]
pub struct Change {
    shell: Shell,
    undo: String,
}

impl Shell {
    /// Runs `script` now, and `undo` when the result is dropped.
    #[track_caller]
    pub fn change(&self, script: impl Into<String>, undo: impl Into<String>) -> Change {
        let change = Change { shell: self.clone(), undo: undo.into() };
        self.run(script);
        change
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        self.shell.clean_up(&self.undo);
    }
}
