//! Running a process, and judging what it did.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

/// Turns a hang into a failure. No honest run comes near it, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

/// The exit status of `orc`'s own failures.
const REFUSAL: i32 = 125;

/// Ways to run a [`Command`] to its end, with nothing on its standard input.
pub trait Run {
    /// Runs a command that is under test, and kills it if it hangs.
    fn outcome(&mut self) -> Outcome;

    /// Runs a tool, which must succeed, and returns its standard output.
    fn succeed(&mut self) -> String;
}

impl Run for Command {
    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        // Unlike pipes, files neither fill up nor keep us waiting for a stray grandchild.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        let share = |file: &File| file.try_clone().expect("a file descriptor");
        self.stdin(Stdio::null()).stdout(share(&stdout)).stderr(share(&stderr));
        let mut child = self.spawn().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        if child.wait_timeout(PATIENCE).expect("the child is ours").is_none() {
            child.kill().expect("the child is ours");
        }
        Outcome {
            command: format!("{self:?}"),
            status: child.wait().expect("the child is ours"),
            stdout: read_back(stdout),
            stderr: String::from_utf8_lossy(&read_back(stderr)).into(),
        }
    }

    #[track_caller]
    fn succeed(&mut self) -> String {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{self:?} ended with {}:\n{stderr}", output.status);
        String::from_utf8_lossy(&output.stdout).into()
    }
}

fn read_back(mut file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("a readable temporary file");
    bytes
}

/// What a process printed, and how it ended.
#[must_use = "an outcome is there to be checked"]
pub struct Outcome {
    command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, with `expected` on standard output and nothing on standard error.
    #[track_caller]
    pub fn prints(&self, expected: impl AsRef<[u8]>) {
        self.exits(0, expected);
        assert!(self.stderr.is_empty(), "expected nothing on standard error\n{self}");
    }

    /// Asserts the exit status and the standard output.
    #[track_caller]
    pub fn exits(&self, status: i32, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        assert!(
            self.status.code() == Some(status) && self.stdout == expected,
            "expected exit status {status} and:\n{}\n{self}",
            excerpt(expected)
        );
    }

    /// Asserts that the process did just as `native` did, which must have succeeded and printed.
    #[track_caller]
    pub fn agrees_with(&self, native: &Outcome) {
        assert!(native.status.success() && !native.stdout.is_empty(), "bad reference\n{native}");
        self.exits(0, &native.stdout);
        assert!(self.stderr == native.stderr, "standard error differs\n{native}\n{self}");
    }

    /// Asserts that `orc` ran nothing and gave one clear message, which has all of `phrases`.
    ///
    /// Case is ignored, and a phrase may list alternatives, separated by `|`.
    #[track_caller]
    pub fn refuses(&self, phrases: &[&str]) {
        self.exits(REFUSAL, "");
        let message = self.stderr.to_lowercase();
        for phrase in phrases {
            let found = phrase.to_lowercase().split('|').any(|words| message.contains(words));
            assert!(found, "expected the message to say `{phrase}`\n{self}");
        }
        // The command's own heading, or the argument parser's.
        let is_heading = |line: &str| line.starts_with("orc:") || line.starts_with("error:");
        let is_one_message = is_heading(&message) && !message.lines().skip(1).any(is_heading);
        assert!(is_one_message && !message.contains("panicked"), "expected one message\n{self}");
    }

    /// Whether the exit status is that of `orc`'s own failures.
    pub fn is_refusal(&self) -> bool {
        self.status.code() == Some(REFUSAL)
    }
}

fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]).into()
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "--- {}\n--- {}", self.command, self.status)?;
        writeln!(f, "--- standard output:\n{}", excerpt(&self.stdout))?;
        write!(f, "--- standard error:\n{}", excerpt(self.stderr.as_bytes()))
    }
}
