//! Whole programs in `orc run`: how soon they give a result, and how fast they run once warm.

use std::ffi::OsString;
use std::process::Command;

use orc_tests::{Form, Program, Run, orc_run, own_file, real};

use crate::generate;
use crate::job::{Job, Side, empty_cache, peer_running};
use crate::untuned::{assembled, native};

pub(crate) const MODES: [&str; 3] = ["eager", "lazy", "tiered"];

/// Joins, groups and sorts 30,000 rows.
const LONG_QUERY: &str = "\
CREATE TABLE numbers(n INTEGER PRIMARY KEY, word TEXT);
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 30000)
  INSERT INTO numbers SELECT n, printf('w%d', n * n % 4999) FROM up;
CREATE INDEX by_word ON numbers(word);
SELECT a.word, count(*), sum(b.n) FROM numbers a JOIN numbers b ON b.n = a.n / 2
  GROUP BY a.word ORDER BY 3 DESC LIMIT 3;";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Real {
    Sqlite,
    Zstd,
    /// A script that is run again and again.
    Lua,
    /// One script, which stays inside one call of the interpreter.
    LuaLong,
}

impl Real {
    fn program(self) -> Program {
        match self {
            Self::Sqlite => real::sqlite(),
            Self::Zstd => real::zstd(),
            Self::Lua | Self::LuaLong => real::lua(),
        }
    }

    fn short_task(self) -> OsString {
        match self {
            Self::Sqlite => real::SQLITE_QUERY.into(),
            Self::Zstd => "1000".into(),
            Self::Lua | Self::LuaLong => real::lua_script().into(),
        }
    }

    fn long_task(self) -> OsString {
        match self {
            Self::Sqlite => LONG_QUERY.into(),
            Self::Zstd => "300000".into(),
            Self::Lua => own_file("drivers/work.lua").into(),
            Self::LuaLong => own_file("drivers/long.lua").into(),
        }
    }
}

/// The bitcode has been optimised, so neither side runs IR passes.
fn orc(program: &Program, mode: &str, level: u32, more: &[&str], task: &OsString) -> Command {
    let level = format!("-O{level}");
    let options = [&["--passes=none", "--mode", mode, &level], more].concat();
    let mut command = program.jit(Form::Bitcode, &options);
    command.arg(task);
    command
}

/// Whole processes, in each mode.
pub(crate) fn first_result(which: Real, level: u32, options: &[&str]) -> Job {
    let (program, task) = (which.program(), which.short_task());
    let ours = MODES.map(|mode| Side::new(mode, orc(&program, mode, level, options, &task)));
    let files = program.compile(Form::Bitcode).into_iter().map(OsString::from);
    let peers = peer_running(level, &files.chain([task.clone()]).collect::<Vec<_>>());
    Job { ours: ours.into(), peers, expected: program.native().arg(&task).succeed() }
}

/// The same when an earlier process has filled a cache at level 2, against the peer at level 0.
pub(crate) fn from_cache(which: Real) -> Job {
    let directory = which.program().compile(Form::Bitcode)[0].with_file_name("cache");
    // What another build of ours has left there would not be ours to measure.
    empty_cache(&directory);
    let ours = first_result(which, 2, &[&format!("--cache={}", directory.display())]).ours;
    Job { ours: ours.into_iter().map(Side::primed).collect(), ..first_result(which, 0, &[]) }
}

/// The program times itself.
pub(crate) fn warm_speed(which: Real) -> Job {
    let repeat = (which != Real::LuaLong).then(|| own_file("drivers/repeat.c"));
    let (program, task) = (which.program().sources(repeat), which.long_task());
    let mut native = program.native();
    let expected = native.arg(&task).succeed();
    let ours = MODES.map(|mode| Side::new(mode, orc(&program, mode, 2, &[], &task)));
    Job { ours: ours.into(), peers: vec![Side::new("native", native)], expected }
}

/// `orc` with its defaults on a tiny module, saying where the time goes.
pub(crate) fn stages_of_tiny_module() -> Job {
    let file = assembled("tiny-module", &generate::tiny_module());
    let ours = MODES.map(|mode| {
        let mut orc = orc_run();
        orc.args(["--stats", "--mode", mode]).arg(&file);
        Side::new(mode, orc)
    });
    Job { ours: ours.into(), peers: Vec::new(), expected: native(&file).succeed() }
}
