//! Commands in the sandbox or the virtual machine.

use std::ffi::OsString;
use std::io::{Read, Seek, Write};
use std::time::Duration;
use std::{fmt, process};

const TESTBED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/testbed/testbed");
/// The status with which `testbed` says that a lane is down.
const LANE_DOWN: i32 = 254;
/// The status with which `timeout` says that it has ended a command.
const TIMED_OUT: i32 = 124;

/// A user in one of the testbed's lanes, with an environment.
#[derive(Debug, Clone)]
#[must_use]
pub struct Shell {
    verb: &'static str,
    user: String,
    env: Vec<(String, String)>,
    limit: Duration,
}

/// A line of bash that is about to be run.
#[must_use]
pub struct Command {
    shell: Shell,
    script: String,
    stdin: Vec<u8>,
}

/// A command that has ended.
#[derive(Debug, Clone)]
pub struct Output {
    /// What was run.
    pub script: String,
    /// Its exit status.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Shell {
    /// `dev`, `wide` or `root` in the sandbox. A command has 5 minutes.
    pub fn sandbox(user: &str) -> Self {
        Self { verb: "run", user: user.into(), env: Vec::new(), limit: Duration::from_secs(300) }
    }

    /// `dev`, `wide` or `root` in the virtual machine. A command has 35 minutes.
    pub fn vm(user: &str) -> Self {
        Self { verb: "vm-run", limit: Duration::from_secs(2100), ..Self::sandbox(user) }
    }

    /// Sets a variable for every command.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets how long each command may take.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Prepares a script, which stops at the first command or pipeline that fails.
    pub fn command(&self, script: impl Into<String>) -> Command {
        Command { shell: self.clone(), script: script.into(), stdin: Vec::new() }
    }

    /// Runs a script that must succeed, and returns its output without the last line end.
    #[track_caller]
    pub fn run(&self, script: impl Into<String>) -> String {
        self.command(script).run()
    }

    /// Runs a script, whatever its status.
    #[track_caller]
    pub fn output(&self, script: impl Into<String>) -> Output {
        self.command(script).output()
    }

    /// Runs a script from a `Drop`, where a second panic would abort every test.
    pub fn clean_up(&self, script: impl Into<String>) {
        let output = self.command(script).finish();
        if output.status != 0 {
            eprintln!("cannot clean up: {output}");
        }
    }

    pub(crate) fn is_vm(&self) -> bool {
        self.verb == "vm-run"
    }
}

impl Command {
    /// Gives it a standard input.
    pub fn stdin(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { stdin: bytes.into(), ..self }
    }

    /// Sets a variable.
    pub fn env(self, name: &str, value: &str) -> Self {
        Self { shell: self.shell.env(name, value), ..self }
    }

    /// Sets how long it may take.
    pub fn limit(self, limit: Duration) -> Self {
        Self { shell: self.shell.limit(limit), ..self }
    }

    /// Requires success, and returns the output without the last line end.
    #[track_caller]
    pub fn run(self) -> String {
        self.output().success().stdout.trim_end_matches('\n').into()
    }

    /// Accepts any status, but neither a lane that is down nor a command that outlasts its limit.
    #[track_caller]
    pub fn output(self) -> Output {
        let limit = self.shell.limit;
        let output = self.finish();
        assert!(output.status != LANE_DOWN, "run `tests/testbed/testbed ready` first: {output}");
        assert!(output.status != TIMED_OUT, "no end in {limit:?}: {output}");
        output
    }

    pub(crate) fn finish(self) -> Output {
        let Shell { verb, user, env, limit } = &self.shell;
        let env: String =
            env.iter().map(|(name, value)| format!("{name}={} ", quote(value))).collect();
        // The directory lets a checkout try its own build without replacing the installed one.
        let path =
            std::env::var("TESTBED_PATH").map(|first| format!("PATH={}:$PATH ", quote(&first)));
        let line = format!(
            "{}{env}timeout --kill-after 30 {} bash -e -o pipefail -c {}",
            path.unwrap_or_default(),
            limit.as_secs_f64(),
            quote(&self.script),
        );
        // `cat` gives the script a pipe of its own user's, which it may open again as /dev/stdin.
        Output {
            script: self.script,
            ..capture(&[verb, user, &format!("cat | {line}")], &self.stdin)
        }
    }
}

impl Output {
    /// Requires status 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status == 0, "{self}");
        self
    }

    /// Requires any other status.
    #[track_caller]
    pub fn failure(self) -> Self {
        assert!(self.status != 0, "expected a failure: {self}");
        self
    }

    /// Requires this text in the standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?}: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { script, status, stdout, stderr } = self;
        write!(f, "`{script}` ended with {status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Makes one word of bash out of any text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Runs a verb of the testbed that must succeed, such as `["node-image", "v1.30.3"]`.
#[track_caller]
pub fn testbed(arguments: &[&str]) {
    capture(arguments, &[]).success();
}

/// The streams are files, since a daemon that a command leaves behind would hold a pipe open.
fn capture(arguments: &[&str], input: &[u8]) -> Output {
    let run = || -> std::io::Result<Output> {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = process::Command::new(TESTBED);
        command
            .args(arguments)
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        // Build scripts watch these, so a Cargo that inherited them would compile its crates anew.
        let of_this_package = |name: &OsString| {
            let name = name.to_string_lossy();
            name.starts_with("CARGO_MANIFEST_")
                || name.starts_with("CARGO_PKG_")
                || name == "OUT_DIR"
        };
        for name in std::env::vars_os().map(|(name, _)| name).filter(of_this_package) {
            command.env_remove(name);
        }
        let status = command.status()?.code().unwrap_or(-1);
        let script = format!("testbed {}", arguments.join(" "));
        Ok(Output { script, status, stdout: contents(stdout)?, stderr: contents(stderr)? })
    };
    run().expect("cannot run the testbed's script")
}

fn contents(mut file: std::fs::File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
