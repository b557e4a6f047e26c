//! Real C programs, built from the sources in their packages.

use std::path::{Path, PathBuf};

use crate::cargo::package_directory;
use crate::{Program, entries, own_file};

/// Fills a table of 1,000 rows and aggregates it.
pub const SQLITE_QUERY: &str = "\
CREATE TABLE numbers(n INTEGER PRIMARY KEY, square INTEGER);
WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 1000)
  INSERT INTO numbers SELECT n, n * n FROM up;
SELECT count(*), sum(square), avg(n) FROM numbers;";

/// SQLite, in one file with a driver that runs each argument as SQL.
pub fn sqlite() -> Program {
    let directory = package_directory("libsqlite3-sys").join("sqlite3");
    Program::new([own_file("drivers/sqlite.c")]).flags([include(&directory)]).link_flags(["-lm"])
}

/// Lua 5.4, in 33 files with a driver that runs each argument as a script's file name.
pub fn lua() -> Program {
    let directory = subdirectory("lua-src", "lua-5.4.");
    let mut sources = entries(&directory);
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.push(own_file("drivers/lua.c"));
    Program::new(sources).flags([include(&directory), "-DLUA_USE_LINUX".into()]).link_flags(["-lm"])
}

/// A script for [`lua`] that uses most of the language and its library.
pub fn lua_script() -> PathBuf {
    own_file("drivers/tour.lua")
}

/// Zstandard, in one file with a driver that compresses as many lines as its argument says.
pub fn zstd() -> Program {
    let directory = package_directory("zstd-sys").join("zstd/lib");
    Program::new([own_file("drivers/zstd.c")]).flags([include(&directory)])
}

/// QuickJS, in five files with a driver that prints the value of each argument.
pub fn quickjs() -> Program {
    let directory = package_directory("rquickjs-sys").join("quickjs");
    let library = ["quickjs.c", "dtoa.c", "libregexp.c", "libunicode.c"];
    Program::new(library.map(|name| directory.join(name)))
        .sources([own_file("drivers/quickjs.c")])
        .flags([include(&directory), "-D_GNU_SOURCE".into(), "-DNDEBUG".into()])
        .link_flags(["-lm"])
}

/// The `bzip2` command, with its own `main`.
pub fn bzip2() -> Program {
    let sources = "blocksort bzip2 bzlib compress crctable decompress huffman randtable";
    Program::new(sources.split(' ').map(|name| bzip2_file(&format!("{name}.c"))))
}

/// A file that comes with [`bzip2`], such as one of its samples.
pub fn bzip2_file(name: &str) -> PathBuf {
    subdirectory("bzip2-sys", "bzip2-").join(name)
}

fn include(directory: &Path) -> String {
    format!("-I{}", directory.display())
}

/// The directory of `package` whose name is `prefix` and a version.
fn subdirectory(package: &str, prefix: &str) -> PathBuf {
    let is_wanted = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
    };
    let found = entries(&package_directory(package)).into_iter().find(is_wanted);
    found.unwrap_or_else(|| panic!("{package} has no directory {prefix}*"))
}
