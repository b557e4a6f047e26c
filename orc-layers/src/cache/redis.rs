//! A store on a Redis or Valkey server.
//!
//! An entry is the string `orc-jit:KEY`. The sorted set [`USES`] says when each was last used, and
//! the hash [`SIZES`] how large each is and all are together.

mod connection;
#[cfg(feature = "redis-tls")]
mod tls;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use orc_core::fork::{self, Lock};
use orc_core::process::{Mailbox, spawn_deaf};
use orc_core::{BoxError, Bytes};
use redis::{IntoConnectionInfo, Pipeline, RedisConnectionInfo, RedisError, RedisResult, Value};

use self::connection::{Connection, Route};
use super::{CacheError, DEFAULT_LIMIT, Key, Secret, Store};

const USES: &str = "orc-jit:uses";
const SIZES: &str = "orc-jit:sizes";

/// Makes room and adds an entry, in one step, so that the books are right whoever is killed when.
/// An entry that the server has dropped by itself stays in them until it is the oldest.
const PUT: &str = "
    local name, uses, sizes = unpack(KEYS)
    local entry, now, limit = unpack(ARGV)
    local function account(name, size)
        local before = redis.call('HGET', sizes, name) or 0
        return redis.call('HINCRBY', sizes, 'total', size - before)
    end
    redis.call('SET', name, entry)
    redis.call('ZADD', uses, now, name)
    local total = account(name, #entry)
    redis.call('HSET', sizes, name, #entry)
    while total > tonumber(limit) do
        local oldest = redis.call('ZPOPMIN', uses)[1]
        if not oldest then return redis.call('DEL', sizes) end
        total = account(oldest, 0)
        redis.call('HDEL', sizes, oldest)
        redis.call('DEL', oldest)
    end";

/// A request is in good time if it takes no longer than this, and [`FAIR_FOR_A_BYTE`]: compiling
/// takes about as long.
const FAIR: Duration = Duration::from_millis(20);
const FAIR_FOR_A_BYTE: Duration = Duration::from_nanos(200);
/// Time beyond that is made up for by leaving the server alone for this many times as long.
const PENALTY: u32 = 10;

/// A store for a fleet, whose entries are authenticated.
///
/// It connects when first asked, and again after any failure. A slow server costs each thread
/// about two [timeouts](Self::with_timeout), and from then on a tenth of the time at most.
pub struct RedisStore {
    /// What messages call the server.
    address: String,
    route: Route,
    login: RedisConnectionInfo,
    secret: Secret,
    limit: u64,
    timeout: Duration,
    most_idle: usize,
    /// Each with the [generation](fork::generation) of its process: a child must not share one.
    idle: Arc<Lock<Vec<(u64, Connection)>>>,
    /// When the time that the server has wasted will have been made up for.
    even_at: Lock<Instant>,
}

impl RedisStore {
    /// The store at `url`: `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, the same with
    /// `valkey`, or `redis+unix://PATH`. With the feature `redis-tls`, also `rediss` and `valkeys`.
    ///
    /// # Errors
    ///
    /// [`CacheError::Url`], or [`CacheError::Server`] if TLS cannot be set up.
    pub fn new(url: &str, secret: Secret) -> Result<Self, CacheError> {
        // The client would take the start of such a password for the host or port, and tell it.
        let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['?', '#']));
        if after_host.is_some_and(|(_, rest)| rest.contains('@')) {
            let reason = "write `?`, `#` and `@` in a password as %3F, %23 and %40".into();
            return Err(CacheError::Url { reason });
        }
        let info = url.into_connection_info().map_err(refuse)?;
        let address = info.addr().to_string();
        let unreachable = |reason| CacheError::Server { address: address.clone(), reason };
        Ok(Self {
            route: Route::to(info.addr()).map_err(unreachable)?,
            login: info.redis_settings().clone(),
            address,
            secret,
            limit: DEFAULT_LIMIT,
            timeout: Duration::from_secs(1),
            most_idle: 8,
            idle: Arc::default(),
            even_at: Lock::new(Instant::now()),
        })
    }

    /// Logs in with `password`, which then need not be in the URL.
    #[must_use]
    pub fn with_password(self, password: &str) -> Self {
        Self { login: self.login.set_password(password), ..self }
    }

    /// Keeps the entries within `limit` bytes, instead of [`DEFAULT_LIMIT`]. Those that were used
    /// longest ago make room, and a longer answer is refused unread.
    #[must_use]
    pub fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Gives up on a request after `timeout`, connecting included. By default, a second.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Keeps up to `count` connections open between requests. By default, 8. Keep none if the
    /// process runs code that closes descriptors which are not its own, as a daemon does.
    #[must_use]
    pub fn with_idle_connections(self, count: usize) -> Self {
        Self { most_idle: count, ..self }
    }

    /// The answer to the first command of `request`, which carries an entry of `length` bytes.
    fn ask(&self, request: Pipeline, length: usize) -> Result<Option<Bytes>, CacheError> {
        let began = Instant::now();
        let owed = self.even_at.lock().saturating_duration_since(began);
        if owed > self.timeout.saturating_mul(PENALTY) {
            return Err(self.blame("it has been too slow, and is left alone for now".into()));
        }
        let answer = self.exchange(request);
        let length = length + answer.iter().flatten().map(Bytes::len).sum::<usize>();
        let fair = FAIR + FAIR_FOR_A_BYTE * u32::try_from(length).unwrap_or(u32::MAX);
        let wasted = began.elapsed().saturating_sub(fair.min(self.timeout / 2));
        let mut even_at = self.even_at.lock();
        *even_at = began.max(*even_at) + wasted * PENALTY;
        answer.map_err(|reason| self.blame(reason))
    }

    /// A socket's own timeouts bound neither the search for a host's address nor an answer that
    /// trickles in, so it works on a thread that we can walk away from.
    fn exchange(&self, request: Pipeline) -> Result<Option<Bytes>, String> {
        if !fork::may_start_threads() {
            return Err("it cannot be asked in the child of a vfork".into());
        }
        let Self { timeout, most_idle, limit, .. } = *self;
        let (route, login, idle) = (self.route.clone(), self.login.clone(), Arc::clone(&self.idle));
        let converse = move || -> RedisResult<Option<Bytes>> {
            let generation = fork::generation();
            let kept = idle.lock().pop().filter(|(owner, _)| *owner == generation);
            let send = |mut connection: Connection| -> RedisResult<(Connection, Vec<Value>)> {
                connection.ask(&request, limit).map(|answers| (connection, answers))
            };
            // Servers close connections that have been idle, and both requests bear repeating.
            let (connection, answers) = match kept.map(|(_, connection)| send(connection)) {
                Some(Ok(answered)) => answered,
                _ => send(Connection::open(&route, &login, timeout)?)?,
            };
            let mut idle = idle.lock();
            if idle.len() < most_idle {
                idle.push((generation, connection));
            }
            Ok(match answers.into_iter().next().map(Value::extract_error).transpose()? {
                Some(Value::BulkString(entry)) => Some(entry.into()),
                _ => None,
            })
        };
        let inbox = Arc::new(Mailbox::default());
        let outbox = Arc::clone(&inbox);
        spawn_deaf("orc-cache", move || outbox.put(converse()))
            .map_err(|cause| format!("cannot start a thread: {cause}"))?;
        let answer = inbox.take(timeout).ok_or_else(|| format!("no answer in {timeout:?}"))?;
        answer.map_err(|cause| reason_for(&cause))
    }

    fn blame(&self, reason: String) -> CacheError {
        CacheError::Server { address: self.address.clone(), reason }
    }
}

impl Store for RedisStore {
    fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
        let (name, mut request) = (name_of(key), Pipeline::new());
        // A replica, or a user who may only read, is refused the second command.
        request.ignore_errors().cmd("GET").arg(&name);
        request.cmd("ZADD").arg(USES).arg("XX").arg(now()).arg(&name);
        Ok(self.ask(request, 0)?)
    }

    fn put(&self, key: &Key, entry: Bytes) -> Result<(), BoxError> {
        if entry.len() as u64 > self.limit {
            return Err(CacheError::TooLarge.into());
        }
        let (names, mut request) =
            ([&*name_of(key), USES, SIZES].map(String::from), Pipeline::new());
        request.ignore_errors().cmd("EVAL").arg(PUT).arg(names.len()).arg(&names);
        request.arg(&entry[..]).arg(now()).arg(self.limit);
        Ok(self.ask(request, entry.len()).map(drop)?)
    }

    fn secret(&self) -> Option<&Secret> {
        Some(&self.secret)
    }
}

impl std::fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RedisStore").field("address", &self.address).finish_non_exhaustive()
    }
}

fn name_of(key: &Key) -> String {
    format!("orc-jit:{key}")
}

/// In microseconds, which a score holds exactly.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

/// What the client has to say of a URL, without the details, which quote it.
fn refuse(cause: RedisError) -> CacheError {
    CacheError::Url { reason: cause.to_string().split(" - ").next().unwrap_or_default().into() }
}

/// A server's own words can quote a command, with the password in it, so only their code is told.
fn reason_for(cause: &RedisError) -> String {
    match cause.code() {
        _ if cause.is_io_error() => cause.to_string(),
        Some(code) => format!("it refuses with {}", code.escape_default()),
        None => cause.category().into(),
    }
}
