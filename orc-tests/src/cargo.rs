//! What we ask of Cargo: where things are, and current binaries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cargo_metadata::{Message, Metadata, MetadataCommand};

use crate::{Run, TARGET};

static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let mut command = MetadataCommand::new();
    command.cargo_path(env!("CARGO")).manifest_path(own_file("Cargo.toml"));
    command.exec().expect("cargo metadata should succeed")
});

/// Cargo builds a test's own package's binaries only, and `orc` belongs to another.
pub(crate) static ORC: LazyLock<PathBuf> = LazyLock::new(|| TARGET.binary("orc-jit", "orc"));

/// The separate executor for the target, as `--executor` takes it.
pub fn executor_command() -> &'static str {
    static COMMAND: LazyLock<String> = LazyLock::new(|| {
        let program = TARGET.binary("orc-link", "orc-executor");
        format!("{} '{}'", TARGET.launcher(), program.display()).trim_start().into()
    });
    &COMMAND
}

/// A file of this package.
pub fn own_file(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(crate) fn target_directory() -> &'static Path {
    METADATA.target_directory.as_std_path()
}

/// Where Cargo has unpacked the dependency `name`.
pub(crate) fn package_directory(name: &str) -> PathBuf {
    let package = METADATA.packages.iter().find(|package| *package.name == name);
    let package = package.unwrap_or_else(|| panic!("{name} is not a dependency"));
    package.manifest_path.as_std_path().with_file_name("")
}

/// Brings a binary of the workspace up to date, in the caller's profile, and returns its path.
pub fn build_binary(package: &str, binary: &str) -> PathBuf {
    build(package, &["--bin", binary])
}

/// The same for the one program or library that Cargo's `options` choose.
pub fn build(package: &str, options: &[&str]) -> PathBuf {
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let messages = Command::new(env!("CARGO"))
        .args(["build", "--message-format=json-render-diagnostics", "--profile", profile])
        .args(["--package", package])
        .args(options)
        .args((cfg!(feature = "redis") && package == "orc-jit").then_some("--features=redis-tls"))
        .current_dir(own_file(""))
        .succeed();
    let artifacts = Message::parse_stream(messages.as_bytes()).filter_map(|message| {
        let Ok(Message::CompilerArtifact(artifact)) = message else { return None };
        (artifact.target.is_bin() || artifact.target.is_example()).then_some(artifact)
    });
    let file = artifacts.last().and_then(|artifact| artifact.filenames.into_iter().next());
    file.expect("cargo should name the file").into()
}

/// The command `orc run`, built from the current sources.
///
/// If `ORC_TEST_NATIVE_ORC` is set, that is this machine's `orc` even for an emulated target. It
/// compiles far sooner, and suits the tests that run their programs in [an executor](executor_command).
pub fn orc_run() -> Command {
    static NATIVE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        std::env::var_os("ORC_TEST_NATIVE_ORC").map(|_| build_binary("orc-jit", "orc"))
    });
    let mut command = NATIVE.as_ref().map_or_else(|| TARGET.run(&*ORC), Command::new);
    command.arg("run");
    command
}
