//! A connection whose answers are bounded.
//!
//! The client's own reads for as long as a server goes on sending, and lends no socket. So we hold
//! the socket, and leave it the encoding and the parsing.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use redis::{ConnectionAddr, Pipeline, RedisConnectionInfo, RedisResult, Value};

#[cfg(feature = "redis-tls")]
use super::tls::Tls;

/// Room for any number or message.
const LONGEST_LINE: u64 = 64 << 10;

trait Socket: Read + Write + Send {}

impl<S: Read + Write + Send> Socket for S {}

/// The way to a server.
#[derive(Clone)]
pub(super) enum Route {
    Tcp(String, u16),
    #[cfg(feature = "redis-tls")]
    Tls(String, u16, Tls),
    Unix(PathBuf),
}

/// Gives any kind of socket its `timeout`.
macro_rules! with_timeout {
    ($socket:expr, $timeout:expr) => {{
        let socket = $socket;
        socket.set_read_timeout(Some($timeout))?;
        socket.set_write_timeout(Some($timeout))?;
        socket
    }};
}

impl Route {
    /// The way to `address`, or why there is none.
    pub(super) fn to(address: &ConnectionAddr) -> Result<Self, String> {
        match address.clone() {
            ConnectionAddr::Tcp(host, port) => Ok(Self::Tcp(host, port)),
            #[cfg(feature = "redis-tls")]
            ConnectionAddr::TcpTls { host, port, insecure: false, .. } => {
                Tls::new(&host).map(|tls| Self::Tls(host, port, tls))
            }
            ConnectionAddr::Unix(path) => Ok(Self::Unix(path)),
            _ => Err("TLS needs the feature `redis-tls`, and cannot be `#insecure`".into()),
        }
    }

    fn connect(&self, timeout: Duration) -> io::Result<Box<dyn Socket>> {
        let tcp = |host, port| io::Result::Ok(with_timeout!(dial(host, port, timeout)?, timeout));
        Ok(match self {
            Self::Tcp(host, port) => Box::new(tcp(host, *port)?),
            #[cfg(feature = "redis-tls")]
            Self::Tls(host, port, tls) => Box::new(tls.over(tcp(host, *port)?)?),
            Self::Unix(path) => Box::new(with_timeout!(UnixStream::connect(path)?, timeout)),
        })
    }
}

pub(super) struct Connection(BufReader<Box<dyn Socket>>);

impl Connection {
    /// Connects and logs in. No single wait on the socket is longer than `timeout`.
    pub(super) fn open(
        route: &Route,
        settings: &RedisConnectionInfo,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let mut login = Pipeline::new();
        if let Some(password) = settings.password() {
            login.cmd("AUTH").arg(settings.username()).arg(password);
        }
        if settings.db() != 0 {
            login.cmd("SELECT").arg(settings.db());
        }
        let mut connection = Self(BufReader::new(route.connect(timeout)?));
        connection.ask(&login, 0)?.into_iter().try_for_each(|it| it.extract_error().map(drop))?;
        Ok(connection)
    }

    /// An answer for each command, of which none is a list or a string of more than `limit` bytes.
    pub(super) fn ask(&mut self, request: &Pipeline, limit: u64) -> RedisResult<Vec<Value>> {
        self.0.get_mut().write_all(&request.get_packed_pipeline())?;
        self.0.get_mut().flush()?;
        request.cmd_iter().map(|_| read_answer(&mut self.0, limit)).collect()
    }
}

fn dial(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket))
}

/// An answer is one line, which for a string is `$LENGTH` and is followed by that and a line break.
fn read_answer(socket: &mut impl BufRead, limit: u64) -> RedisResult<Value> {
    let mut answer = Vec::new();
    socket.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut answer)?;
    let digits = answer.strip_prefix(b"$").and_then(|digits| str::from_utf8(digits).ok());
    if let Some(length) = digits.and_then(|digits| digits.trim().parse::<u64>().ok()) {
        if length > limit {
            let message = format!("it answers with {length} bytes, and the limit is {limit}");
            return Err(io::Error::other(message).into());
        }
        socket.take(length.saturating_add(2)).read_to_end(&mut answer)?;
    }
    redis::parse_redis_value(&answer)
}
