//! Takes the crates as a user would get them, as packages and from git, with the oldest Rust that
//! we support.

mod contents;
mod project;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{MetadataCommand, Package};
use xshell::{Cmd, Shell, cmd};

use self::project::Project;
use crate::setup;
use crate::toolchain::Toolchain;

const FACADE: &str = "orc-jit";

/// What the checks share.
struct Checks<'a> {
    sh: &'a Shell,
    toolchain: Toolchain,
    published: Vec<Package>,
    /// Outside the checkout, and new each time: Cargo assumes that a package that it has once
    /// unpacked from some place never changes.
    scratch: &'a Path,
}

pub(crate) fn check(sh: &Shell) -> Result<()> {
    setup::install(sh, &[setup::BUILD, setup::PACKAGES])?;
    let mut published =
        MetadataCommand::new().current_dir(sh.current_dir()).no_deps().exec()?.packages;
    published.retain(|package| package.publish.is_none());
    let scratch = tempfile::tempdir()?;
    let checks =
        Checks { sh, toolchain: Toolchain::install(sh)?, published, scratch: scratch.path() };

    checks.require_oldest_rust()?;
    let unpacked = checks.package()?;
    let project = checks.use_packages(&unpacked)?;
    let url = checks.commit()?;
    checks.install(&url)?;
    checks.use_git_and_static_llvm(&url)?;
    checks.refuse_other_llvms(&project)
}

impl Checks<'_> {
    fn cargo(&self) -> Cmd<'_> {
        let cargo =
            self.toolchain.cargo(self.sh).env("CARGO_TARGET_DIR", self.scratch.join("target"));
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0")
    }

    fn require_oldest_rust(&self) -> Result<()> {
        let version = self.sh.cmd(self.toolchain.rustc()).arg("--version").read()?;
        for Package { name, rust_version, .. } in &self.published {
            let oldest =
                rust_version.as_ref().with_context(|| format!("{name} has no rust-version"))?;
            let is_oldest = version.starts_with(&format!("rustc {oldest} "));
            ensure!(is_oldest, "{name} promises Rust {oldest}, but is tested with {version}");
        }
        Ok(())
    }

    /// Packages every crate, and returns where each is unpacked.
    fn package(&self) -> Result<Vec<PathBuf>> {
        let names = self.published.iter().map(|package| format!("--package={}", package.name));
        self.cargo().args(["package", "--locked", "--allow-dirty"]).args(names).run()?;
        let unpack = |package: &Package| {
            let (scratch, stem) = (self.scratch, format!("{}-{}", package.name, package.version));
            cmd!(self.sh, "tar -xzf {scratch}/target/package/{stem}.crate -C {scratch}").run()?;
            contents::check(package, &scratch.join(&stem))?;
            Ok(scratch.join(stem))
        };
        self.published.iter().map(unpack).collect()
    }

    /// With the default way to link LLVM, and every other feature.
    fn use_packages(&self, unpacked: &[PathBuf]) -> Result<Project<'_>> {
        let (mut dependencies, mut patches) = (String::new(), String::new());
        for (Package { name, version, features, .. }, path) in self.published.iter().zip(unpacked) {
            let is_linkage = |it: &&String| it.ends_with("-static") || it.ends_with("-dynamic");
            let features: Vec<_> = features.keys().filter(|it| !is_linkage(it)).collect();
            dependencies +=
                &format!("{name} = {{ version = \"{version}\", features = {features:?} }}\n");
            patches += &format!("{name} = {{ path = {path:?} }}\n");
        }
        let project =
            Project::new(self, "packaged", &format!("{dependencies}[patch.crates-io]\n{patches}"))?;
        project.run("readme", &project::first_program(self.sh)?)?;
        project.run("parts", &self.sh.read_file("examples/hand_built_stack.rs")?)?;
        Ok(project)
    }

    /// Makes a repository of the checkout as it is, and returns its URL.
    fn commit(&self) -> Result<String> {
        let repository = self.scratch.join("repository.git");
        cmd!(self.sh, "git init --quiet --bare {repository}").run()?;
        let git = || cmd!(self.sh, "git --git-dir={repository} --work-tree=.");
        git().args(["add", "--all"]).run()?;
        let settings = ["user.name=xtask", "user.email=", "commit.gpgSign=false"];
        let settings = settings.iter().flat_map(|setting| ["-c", setting]);
        git().args(settings).args(["commit", "--quiet", "--message=Snapshot"]).run()?;
        Ok(format!("file://{}", repository.display()))
    }

    fn install(&self, url: &str) -> Result<()> {
        let scratch = self.scratch;
        let install = self.cargo().args(["install", "--debug", "--locked", "--git", url, FACADE]);
        install.arg("--root").arg(scratch).run()?;
        self.sh.write_file(
            scratch.join("hello.c"),
            "int puts(const char *); int main() { puts(\"hi\"); }",
        )?;
        cmd!(self.sh, "clang-22 -c -emit-llvm {scratch}/hello.c -o {scratch}/hello.bc").run()?;
        let printed = cmd!(self.sh, "{scratch}/bin/orc run {scratch}/hello.bc").read()?;
        ensure!(printed == "hi", "the installed orc printed `{printed}`");
        Ok(())
    }

    fn use_git_and_static_llvm(&self, url: &str) -> Result<()> {
        let source =
            format!("git = {url:?}, default-features = false, features = [\"force-static\"]");
        let project = Project::new(self, "from-git", &format!("{FACADE} = {{ {source} }}\n"))?;
        project.run("readme", &project::first_program(self.sh)?)?;
        let program = project.run("standalone", include_str!("packages/standalone.rs.in"))?;
        let libraries = cmd!(self.sh, "ldd {program}").read()?;
        ensure!(!libraries.contains("libLLVM"), "LLVM is not linked statically:\n{libraries}");
        Ok(())
    }

    /// A build with no LLVM, an older one or a newer one must say what to install.
    fn refuse_other_llvms(&self, project: &Project<'_>) -> Result<()> {
        for version in [None, Some("19.1.7"), Some("23.1.0")] {
            let prefix = self.sh.create_dir(self.scratch.join(version.unwrap_or("none")))?;
            if let Some(version) = version {
                let llvm_config = prefix.join("bin/llvm-config");
                let script = format!(
                    "#!/bin/sh\n[ \"$1\" = --version ] && echo {version} || llvm-config-22 \"$@\"\n"
                );
                self.sh.write_file(&llvm_config, script)?;
                fs::set_permissions(llvm_config, Permissions::from_mode(0o755))?;
            }
            let build =
                project.cargo("build").arg("--keep-going").env("LLVM_SYS_221_PREFIX", prefix);
            let message = build.ignore_status().read_stderr()?;
            ensure!(
                message.contains("Install LLVM 22"),
                "no advice for LLVM {version:?}:\n{message}"
            );
        }
        Ok(())
    }
}
