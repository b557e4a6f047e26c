//! Runs the examples of the root package, each of which checks its own results.

use anyhow::{Context, Result, ensure};
use cargo_metadata::{MetadataCommand, Target};
use xshell::{Shell, cmd};

/// Runs every example, with the features that it requires.
pub(crate) fn run_all(sh: &Shell) -> Result<()> {
    all(sh)?.iter().try_for_each(|example| run(sh, example, None))
}

/// Runs those that require no feature, with none on.
pub(crate) fn run_without_llvm(sh: &Shell) -> Result<()> {
    let examples = all(sh)?;
    let mut plain = examples.iter().filter(|example| example.required_features.is_empty());
    plain.try_for_each(|example| run(sh, example, Some("--no-default-features")))
}

fn all(sh: &Shell) -> Result<Vec<Target>> {
    let metadata = MetadataCommand::new().current_dir(sh.current_dir()).no_deps().exec()?;
    let root = metadata.root_package().context("the workspace has no root package")?;
    Ok(root.targets.iter().filter(|target| target.is_example()).cloned().collect())
}

/// If there are files beside its `main.rs`, an example reads `input` and must print `expected`.
fn run(sh: &Shell, example: &Target, option: Option<&str>) -> Result<()> {
    let (name, features) = (&example.name, example.required_features.join(","));
    let beside = |file| sh.read_file(example.src_path.with_file_name(file)).ok();
    let command = cmd!(sh, "cargo run --example {name} --features={features} {option...}")
        .stdin(beside("input").unwrap_or_default());
    let Some(expected) = beside("expected") else { return Ok(command.run()?) };
    eprintln!("$ {command}");
    let printed = command.read()?;
    ensure!(
        printed == expected.trim_end(),
        "{name} should print:\n{expected}\nbut printed:\n{printed}"
    );
    Ok(())
}
