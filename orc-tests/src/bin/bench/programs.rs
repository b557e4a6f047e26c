//! Whole programs in `orc run`: how soon they give a result, and how fast they run once warm.

use std::ffi::OsString;
use std::process::Command;

use orc_jit::cache::DirectoryStore;
use orc_tests::{Form, Program, Run, own_file, real};

use crate::workload::{Job, PEER, Side};

/// Joins, groups and sorts 30,000 rows.
const LONG_QUERY: &str = "\
CREATE TABLE numbers(n INTEGER PRIMARY KEY, word TEXT);
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 30000)
  INSERT INTO numbers SELECT n, printf('w%d', n * n % 4999) FROM up;
CREATE INDEX by_word ON numbers(word);
SELECT a.word, count(*), sum(b.n) FROM numbers a JOIN numbers b ON b.n = a.n / 2
  GROUP BY a.word ORDER BY 3 DESC LIMIT 3;";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Sqlite,
    /// Nothing has been tuned to it.
    Zstd,
    /// A script that is run again and again.
    Lua,
    /// One script, which stays inside one call of the interpreter.
    LuaLong,
}

impl Subject {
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

/// Times whole processes. Each of `modes` gives a figure of its own name, and the peer gives all.
pub(crate) fn first_result(subject: Subject, level: u32, modes: &'static [&'static str]) -> Job {
    let (program, task) = (subject.program(), subject.short_task());
    let ours =
        modes.chunks(1).map(|mode| Side::timed(orc(&program, mode[0], level, &[], &task), mode));
    let configurations =
        [("default", "eager"), ("slab", "eager"), ("rtdyld", "eager"), ("lazy", "lazy")];
    let peers = configurations.map(|(name, work)| {
        let mut command = Command::new(&*PEER);
        command.args([name, work, &level.to_string()]);
        command.args(program.compile(Form::Bitcode)).arg(&task);
        (name, Side::timed(command, modes))
    });
    let expected = program.native().arg(&task).succeed();
    Job { ours: ours.collect(), peers: peers.into(), expected }
}

/// The same when an earlier process has filled a cache at level 2, against the peer at level 0.
pub(crate) fn from_cache(subject: Subject, modes: &'static [&'static str]) -> Job {
    let (program, task) = (subject.program(), subject.short_task());
    let directory = program.compile(Form::Bitcode)[0].with_file_name("cache");
    let option = format!("--cache={}", directory.display());
    // What another build of ours has left there would not be ours to measure.
    DirectoryStore::open(&directory).and_then(|it| it.clear()).expect("a directory of our own");
    let ours = modes.chunks(1).map(|mode| {
        let mut command = orc(&program, mode[0], 2, &[&option], &task);
        command.succeed();
        Side::timed(command, mode)
    });
    Job { ours: ours.collect(), ..first_result(subject, 0, modes) }
}

/// The program times itself.
pub(crate) fn warm_speed(subject: Subject, mode: &str) -> Job {
    let repeat = (subject != Subject::LuaLong).then(|| own_file("drivers/repeat.c"));
    let (program, task) = (subject.program().sources(repeat), subject.long_task());
    let mut native = program.native();
    let expected = native.arg(&task).succeed();
    let ours = vec![Side::new(orc(&program, mode, 2, &[], &task))];
    Job { ours, peers: vec![("native", Side::new(native))], expected }
}
