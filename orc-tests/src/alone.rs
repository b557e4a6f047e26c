//! Tests that need a process to themselves.

use std::process::Command;

const ALONE: &str = "ORC_TEST_IS_ALONE";

/// Whether the calling test is the only one of its process. If not, this runs it in a process
/// where it is, with these further `variables`, and it must pass there.
#[must_use]
pub fn is_alone(variables: &[(&str, &str)]) -> bool {
    if std::env::var_os(ALONE).is_some() {
        return true;
    }
    let output = Command::new(std::env::current_exe().expect("the test's program"))
        .args(["--exact", std::thread::current().name().expect("the test's name")])
        .args(["--include-ignored", "--nocapture"])
        .env(ALONE, "")
        .envs(variables.iter().copied())
        .output()
        .expect("the test's program runs");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    print!("{report}");
    assert!(output.status.success() && report.contains("1 passed"), "{}", output.status);
    false
}
