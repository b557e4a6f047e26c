//! Threads that use the same JITs at once, and get in each other's way.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use orc_jit::cache::{Cache, DirectoryStore, MemoryStore};
use orc_jit::{Builder, Error, Jit, Level, Mode, Redirectable};

use crate::requests::{self, Added, Host, Unary};
use crate::{programs, resources};

const THREADS: i64 = 4;
/// How many numbers each thread keeps coming back to, so that caches hit and others can guess them.
const FAVOURITES: i64 = 2;
/// Small enough that entries are soon evicted.
const CACHE_LIMIT: u64 = 128 << 10;
/// More calls than any of the programs' functions takes to turn hot.
const HOT: usize = 6_000;

/// JITs that last for the whole run: one for each mode and kind of cache.
pub(crate) struct Crowd {
    venues: Vec<Venue>,
    pub(crate) caches: [Cache; 2],
    /// The next number that no request has had.
    fresh: AtomicI64,
    pub(crate) rounds: AtomicU64,
}

struct Venue {
    title: String,
    builder: Builder,
    host: Host,
}

/// A function that every thread calls and redirects. Its versions only go up.
struct Switch {
    function: Redirectable,
    handle: Unary,
    _added: Added,
    version: AtomicI64,
    redirecting: Mutex<()>,
    /// Held for reading during a call.
    calls: RwLock<()>,
}

impl Crowd {
    pub(crate) fn new(directory: &Path) -> Result<Self> {
        let on_disk = DirectoryStore::open(directory)?.with_limit(CACHE_LIMIT);
        let caches = [Cache::new(MemoryStore::new(CACHE_LIMIT)), Cache::new(on_disk)];
        let mut venues = Vec::new();
        for mode in [Mode::Eager, Mode::Lazy, Mode::Tiered] {
            let builder = Jit::builder().mode(mode).jobs(NonZeroUsize::new(3).unwrap());
            let least = if mode == Mode::Tiered { Level::O1 } else { Level::O0 };
            for (kind, builder) in [
                ("no cache", builder.clone().level(least)),
                ("a cache in memory", builder.clone().cache(caches[0].clone())),
                ("a cache on disk", builder.level(least).cache(caches[1].clone())),
            ] {
                let (title, host) = (format!("{mode:?} with {kind}"), Host::new(builder.clone())?);
                venues.push(Venue { title, builder, host });
            }
        }
        Ok(Self { venues, caches, fresh: (THREADS * FAVOURITES).into(), rounds: 0.into() })
    }

    /// Has new threads play rounds for as long as `goes_on` says, and checks that no code stays.
    pub(crate) fn play(&self, rng: &mut Rng, goes_on: impl Fn(u64) -> bool + Sync) -> Result<()> {
        let switches = self.venues.iter().map(|it| Switch::new(&it.host, self.fresh_id()));
        let switches = switches.collect::<Result<Vec<_>>>()?;
        let has_failed = AtomicBool::new(false);
        let work = |thread: i64, mut rng: Rng| {
            while !has_failed.load(SeqCst) && goes_on(self.rounds.load(SeqCst)) {
                let round = self.rounds.fetch_add(1, SeqCst);
                let index = rng.usize(..self.venues.len());
                let venue = &self.venues[index];
                self.round(venue, &switches[index], thread, &mut rng)
                    .with_context(|| format!("round {round}, {}", venue.title))
                    .inspect_err(|_| has_failed.store(true, SeqCst))?;
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            let start = |(thread, rng)| scope.spawn(move || work(thread, rng));
            let threads: Vec<_> = (0..THREADS).map(|it| (it, rng.fork())).map(start).collect();
            threads.into_iter().try_for_each(|it| it.join().expect("no round should panic"))
        })?;
        drop(switches);
        let check = |it: &Venue| resources::check_empty(&it.host.jit).context(it.title.clone());
        self.venues.iter().try_for_each(check)
    }

    fn fresh_id(&self) -> i64 {
        self.fresh.fetch_add(1, SeqCst)
    }

    fn round(&self, venue: &Venue, switch: &Switch, thread: i64, rng: &mut Rng) -> Result<()> {
        let host = &venue.host;
        let favourite = thread * FAVOURITES + rng.i64(0..FAVOURITES);
        let id = if rng.bool() { favourite } else { self.fresh_id() };
        let (name, request) = requests::ALL[rng.usize(..requests::ALL.len())];
        match rng.u8(..16) {
            0 => switch.redirect(host, || self.fresh_id()).context("shared redirection"),
            1 => heat(host, id).context("hot function"),
            2 => miss(host, id).context("undefined symbol"),
            3 => request(&Host::new(venue.builder.clone())?, id)
                .with_context(|| format!("{name}, in a JIT of its own")),
            _ => request(host, id).context(name),
        }?;
        switch.call().context("shared call")?;
        self.venues.iter().try_for_each(|it| intrude(&it.host)).context("another thread's code")
    }
}

/// Calls whatever other threads have added under their favourite numbers, and are about to remove.
fn intrude(host: &Host) -> Result<()> {
    (0..THREADS * FAVOURITES).try_for_each(|id| match host.unary("value", id) {
        Ok(function) => requests::check(&function, id),
        Err(Error::Missing { .. } | Error::Removed { .. }) => Ok(()),
        Err(error) => Err(error.into()),
    })
}

/// Removes a function at about the time that it moves up by itself.
fn heat(host: &Host, id: i64) -> Result<()> {
    let _added = host.add(programs::plain(id)?)?;
    let function = host.unary("value", id)?;
    (0..HOT).try_for_each(|_| requests::check(&function, id))
}

/// Has a link fail, which in every mode is an error of the lookup when a variable is the cause.
fn miss(host: &Host, id: i64) -> Result<()> {
    let text = format!("@absent{id} = external global i8  @pointer{id} = global ptr @absent{id}");
    let _added = host.add(orc_jit::Module::parse(text)?)?;
    match host.jit.lookup(format!("pointer{id}")) {
        Err(Error::Missing { names, .. }) if *names == [format!("absent{id}").into()] => Ok(()),
        other => bail!("the lookup gave {other:?}"),
    }
}

impl Switch {
    fn new(host: &Host, id: i64) -> Result<Self> {
        let (function, tracker) = host.jit.add_redirectable(format!("shared{id}"))?;
        let switch = Self {
            function,
            handle: host.unary("shared", id)?,
            _added: tracker.into(),
            version: id.into(),
            redirecting: Mutex::default(),
            calls: RwLock::default(),
        };
        switch.redirect(host, || id)?;
        Ok(switch)
    }

    fn redirect(&self, host: &Host, next_version: impl Fn() -> i64) -> Result<()> {
        let _only_one = self.redirecting.lock().unwrap();
        let version = next_version();
        let _added = host.add(programs::stateful(version)?)?;
        // SAFETY: the target has the handle's type.
        unsafe { self.function.redirect(host.unary("value", version)?.symbol()) }?;
        self.version.store(version, SeqCst);
        let _no_calls = self.calls.write().unwrap();
        // SAFETY: the lock says that every call has returned.
        unsafe { self.function.release_old_targets() };
        Ok(())
    }

    fn call(&self) -> Result<()> {
        let _calling = self.calls.read().unwrap();
        let oldest = self.version.load(SeqCst);
        let version = self.handle.call(0);
        ensure!(version >= oldest, "version {version} ran after the redirection to {oldest}");
        let later = self.handle.call(1) - programs::value(0, 1);
        ensure!(later >= version, "version {later} ran after {version}");
        Ok(())
    }
}
