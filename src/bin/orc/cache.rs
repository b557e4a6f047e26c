//! `orc run --cache` and `orc cache`.

use std::ffi::{OsStr, OsString, c_int};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use orc_jit::Builder;
use orc_jit::cache::{Cache, DEFAULT_LIMIT, DirectoryStore, Usage};

/// The cache of this run, for `--stats`.
static IN_USE: OnceLock<Cache> = OnceLock::new();

#[derive(Args)]
pub(crate) struct Caching {
    /// Reuse compiled code, kept in a directory or at `redis://HOST[:PORT]`
    ///
    /// Entries on a server are authenticated with the key in $ORC_CACHE_KEY, or in the file that
    /// $ORC_CACHE_KEY_FILE names. The server's own password can be in $ORC_CACHE_PASSWORD.
    #[arg(long, value_name = "DIR|URL")]
    cache: Option<OsString>,

    /// The most that the cache holds, in bytes or with K, M or G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "cache")]
    cache_limit: Option<u64>,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let units = [('K', 10), ('M', 20), ('G', 30)].into_iter();
    let mut scaled = units.filter_map(|(unit, shift)| {
        Some((text.strip_suffix([unit, unit.to_ascii_lowercase()])?, shift))
    });
    let (digits, shift) = scaled.next().unwrap_or((text, 0));
    let size = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
    size.ok_or("expected a size such as 500M")
}

/// A mistyped URL counts too, or its password would become the name of a directory. A path that
/// starts with `./`, `../` or a single `/` never does.
fn is_url(place: &OsStr) -> bool {
    let place = place.to_string_lossy();
    let (first, rest) = place.split_once('/').unwrap_or((&place, ""));
    let has_two_slashes = rest.starts_with('/');
    if matches!(first, "." | "..") || first.is_empty() && !has_two_slashes {
        return false;
    }
    let has_password = place.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let schemes = ["redis", "rediss", "redis+unix", "valkey", "valkeys", "valkey+unix"];
    let scheme = first.trim_end_matches(|it: char| it.is_ascii_punctuation()).to_lowercase();
    has_password || first.ends_with(':') || has_two_slashes && schemes.contains(&&*scheme)
}

impl Caching {
    pub(crate) fn apply(&self, builder: Builder) -> Result<Builder> {
        let Some(place) = &self.cache else { return Ok(builder) };
        let limit = self.cache_limit.unwrap_or(DEFAULT_LIMIT);
        let cache = if is_url(place) {
            on_server(&place.to_string_lossy(), limit)?
        } else {
            DirectoryStore::open(place)?.with_limit(limit).into()
        };
        Ok(builder.cache(IN_USE.get_or_init(|| cache).clone()))
    }
}

#[cfg(not(feature = "redis"))]
fn on_server(_: &str, _: u64) -> Result<Cache> {
    anyhow::bail!("a cache on a server needs an orc that was built with `--features redis`")
}

#[cfg(feature = "redis")]
fn on_server(url: &str, limit: u64) -> Result<Cache> {
    use orc_jit::cache::{RedisStore, Secret};

    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let key = match (variable("ORC_CACHE_KEY"), variable("ORC_CACHE_KEY_FILE")) {
        (Some(key), None) => key.into_encoded_bytes(),
        // The name is not told, in case it is the key itself.
        (None, Some(file)) => std::fs::read(file).context("cannot read $ORC_CACHE_KEY_FILE")?,
        _ => anyhow::bail!(
            "a cache on a server needs a key: set either ORC_CACHE_KEY or ORC_CACHE_KEY_FILE"
        ),
    };
    // An editor ends a file with a newline, and a shell drops that from a variable.
    let mut store = RedisStore::new(url, Secret::new(key.trim_ascii())?)?.with_limit(limit);
    if let Some(password) = variable("ORC_CACHE_PASSWORD") {
        store = store.with_password(password.to_str().context("$ORC_CACHE_PASSWORD is not text")?);
    }
    // The descriptors are the program's, to close or to reuse.
    Ok(store.with_idle_connections(0).into())
}

/// The cache's lines of `--stats`.
pub(crate) fn report(out: &mut dyn Write) -> std::io::Result<()> {
    let Some(stats) = IN_USE.get().map(Cache::stats) else { return Ok(()) };
    let counts = [("hits", stats.hits), ("misses", stats.misses), ("writes", stats.writes)];
    let troubles = [("rejected", stats.rejected), ("failures", stats.failures)];
    for (what, count) in counts.into_iter().chain(troubles.into_iter().filter(|it| it.1 > 0)) {
        writeln!(out, "cache      {count:>10} {what}")?;
    }
    stats.first_failure.iter().try_for_each(|message| writeln!(out, "first failure: {message}"))
}

/// Inspect or empty a directory of compiled code
#[derive(Args)]
pub(crate) struct Upkeep {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print how many entries it holds, and their size
    Info(Directory),
    /// Delete its entries, and no other files
    Clear(Directory),
}

#[derive(Args)]
struct Directory {
    /// As given to `orc run --cache`
    #[arg(value_name = "DIR")]
    path: PathBuf,
}

impl Upkeep {
    pub(crate) fn execute(self) -> Result<c_int> {
        let (Action::Info(Directory { path }) | Action::Clear(Directory { path })) = &self.action;
        ensure!(!is_url(path.as_os_str()), "`orc cache` takes a directory, and not a URL");
        // A cache that has never been used is empty, and need not be created to say so.
        let is_absent = path.try_exists().is_ok_and(|exists| !exists);
        let store = (!is_absent).then(|| DirectoryStore::open(path)).transpose()?;
        let (usage, verb) = match self.action {
            Action::Info(_) => (store.map(|store| store.usage()), ""),
            Action::Clear(_) => (store.map(|store| store.clear()), "deleted "),
        };
        let Usage { entries, bytes, .. } = usage.transpose()?.unwrap_or_default();
        let noun = if entries == 1 { "entry" } else { "entries" };
        writeln!(std::io::stdout(), "{verb}{entries} {noun}, {bytes} bytes")
            .context("cannot write the report")?;
        Ok(0)
    }
}
