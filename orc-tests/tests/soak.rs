//! A short soak. It is bounded by a count of rounds, so a loaded machine only makes it slower.

use std::process::Command;

#[test]
fn a_short_soak_is_right_and_flat() {
    let mut soak = Command::new(env!("CARGO_BIN_EXE_soak"));
    let output = soak.args(["--rounds", "2400", "--seed", "1"]).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains("flat: 240"), "{}\n{report}", output.status);
}
