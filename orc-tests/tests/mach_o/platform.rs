//! The two Darwin targets, and how to build and run code for each.

use std::process::Command;
use std::sync::{Arc, Mutex};

use orc_jit::orc_core::{Architecture, BoxError, Executor};
use orc_jit::orc_link::{DryRun, InProcess, Link, Remote, Stage};
use orc_jit::{Input, Jit, Object};
use orc_tests::{Fixture, Outcome, entries, executor_command, own_file};

#[derive(Clone, Copy)]
pub(crate) struct Platform {
    /// As Darwin's tools call it.
    pub(crate) name: &'static str,
    pub(crate) architecture: Architecture,
}

pub(crate) const X86_64: Platform = Platform { name: "x86_64", architecture: Architecture::X86_64 };
pub(crate) const ARM64: Platform = Platform { name: "arm64", architecture: Architecture::AArch64 };

/// What `main.c` and `other.c` print.
pub(crate) const PROGRAM_OUTPUT: &str =
    "main's constructor\nother's constructor\nmain\nexit handler\ndestructor\n";

impl Platform {
    /// The files of `programs`, those of `text`, and what `script` makes of them.
    pub(crate) fn build(self, text: &str, script: &str) -> Fixture {
        let fixture = Fixture::new(text);
        for path in entries(&own_file("tests/mach_o/programs")) {
            fixture.write(path.file_name().unwrap(), std::fs::read(&path).unwrap());
        }
        fixture.build(&self.script(script))
    }

    /// `script`, with `$CC` compiling for this platform and `$ARCH` naming it.
    pub(crate) fn script(self, script: &str) -> String {
        let name = self.name;
        format!("ARCH={name}; CC=\"clang-22 --target=$ARCH-apple-macos13 -O2 -fcommon\"\n{script}")
    }

    /// The command that starts an executor, unless this process can run the code.
    fn executor_command(self) -> Option<String> {
        (self.architecture != InProcess::new().architecture()).then(|| {
            std::env::var("ORC_CROSS_EXECUTOR").expect("a command from `cargo xtask executor`")
        })
    }

    pub(crate) fn executor(self) -> Arc<dyn Executor> {
        match self.executor_command() {
            Some(command) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &command]);
                Arc::new(Remote::spawn(shell).unwrap())
            }
            None => Arc::new(InProcess::new()),
        }
    }

    #[track_caller]
    pub(crate) fn run(self, fixture: &Fixture, arguments: &str) -> Outcome {
        let option = self.executor_command().map(|_| "--executor \"$ORC_CROSS_EXECUTOR\"");
        fixture.orc(&format!("run {} {arguments}", option.unwrap_or_default()))
    }

    /// The same, in a separate executor even if this process could run the code.
    #[track_caller]
    pub(crate) fn run_apart(self, fixture: &Fixture, arguments: &str) -> Outcome {
        let command = self.executor_command().unwrap_or_else(|| executor_command().into());
        fixture.orc(&format!("run --executor \"{command}\" {arguments}"))
    }

    /// Links an object without running it, and returns the relocated sections by name.
    /// `place` may move its symbols first.
    pub(crate) fn link(
        self,
        object: Vec<u8>,
        entry: &str,
        place: impl Fn(Stage, &mut Link) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> orc_jit::Result<Vec<(String, Vec<u8>)>> {
        let sections = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&sections);
        let hook = move |stage, link: &mut Link| {
            if stage == Stage::AfterRelocation {
                let loaded = link.sections().filter(|section| section.address().is_some());
                let copies = loaded.map(|section| {
                    (section.name().escape_ascii().to_string(), section.contents().to_vec())
                });
                seen.lock().unwrap().extend(copies);
            }
            place(stage, link)
        };
        let jit =
            Jit::builder().dry_run(DryRun::new(self.architecture)).hook(Arc::new(hook)).build()?;
        // SAFETY: a dry run loads and calls nothing.
        unsafe {
            jit.add_program([Input::Object(Object::new("object.o", object))], entry)?;
            jit.run_main(entry, Vec::new())?;
        }
        Ok(std::mem::take(&mut sections.lock().unwrap()))
    }
}

/// What a command prints, which must succeed.
pub(crate) fn stdout(fixture: &Fixture, command: &str) -> String {
    let outcome = fixture.sh(command);
    assert!(outcome.status.success(), "{outcome}");
    String::from_utf8(outcome.stdout).unwrap()
}
