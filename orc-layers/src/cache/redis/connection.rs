//! A connection whose answers are bounded.
//!
//! The client's own reads for as long as a server goes on sending, and lends no socket. So we hold
//! the socket, and leave it the encoding, the parsing and TLS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use redis::{Client, ConnectionAddr, Pipeline, RedisResult, Value};

/// Room for any number or message.
const LONGEST_LINE: u64 = 64 << 10;

pub(super) trait Socket: Read + Write + Send {}

impl<S: Read + Write + Send> Socket for S {}

pub(super) enum Connection {
    Plain(BufReader<Box<dyn Socket>>),
    Encrypted(Box<redis::Connection>),
}

/// Gives any kind of socket its `timeout`.
macro_rules! with_timeout {
    ($socket:expr, $timeout:expr) => {{
        let socket = $socket;
        socket.set_read_timeout(Some($timeout))?;
        socket.set_write_timeout(Some($timeout))?;
        Box::new(socket)
    }};
}

impl Connection {
    /// Connects and logs in. No single wait on the socket is longer than `timeout`.
    pub(super) fn open(client: &Client, timeout: Duration) -> RedisResult<Self> {
        let info = client.get_connection_info();
        let socket: Box<dyn Socket> = match info.addr() {
            ConnectionAddr::Tcp(host, port) => with_timeout!(dial(host, *port, timeout)?, timeout),
            ConnectionAddr::Unix(path) => with_timeout!(UnixStream::connect(path)?, timeout),
            _ => {
                let connection = client.get_connection_with_timeout(timeout)?;
                return Ok(Self::Encrypted(with_timeout!(connection, timeout)));
            }
        };
        let (settings, mut login) = (info.redis_settings(), Pipeline::new());
        if let Some(password) = settings.password() {
            login.cmd("AUTH").arg(settings.username()).arg(password);
        }
        if settings.db() != 0 {
            login.cmd("SELECT").arg(settings.db());
        }
        let mut connection = Self::Plain(BufReader::new(socket));
        connection.ask(&login, 0)?.into_iter().try_for_each(|it| it.extract_error().map(drop))?;
        Ok(connection)
    }

    /// An answer for each command, of which none is a list or a string of more than `limit` bytes.
    pub(super) fn ask(&mut self, request: &Pipeline, limit: u64) -> RedisResult<Vec<Value>> {
        match self {
            Self::Plain(socket) => {
                socket.get_mut().write_all(&request.get_packed_pipeline())?;
                request.cmd_iter().map(|_| read_answer(socket, limit)).collect()
            }
            Self::Encrypted(connection) => request.query(&mut **connection),
        }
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
