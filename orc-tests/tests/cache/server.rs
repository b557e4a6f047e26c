//! The store on a server, which each test starts for itself on the loopback address.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use orc_jit::orc_core::{BoxError, Bytes};
use orc_jit::orc_layers::cache::{Cache, Key, RedisStore, Secret, Store};
use orc_tests::Run;
use tempfile::TempDir;

use crate::support::{check_oldest_use_goes_first, has, put};

pub(crate) const SECRET: &str = "what the fleet knows";
pub(crate) const PASSWORD: &str = "open-sesame";

pub(crate) struct Server {
    process: Child,
    port: u16,
    _directory: TempDir,
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

impl Server {
    /// Among the `options`, `PORT` stands for the server's.
    pub(crate) fn start(options: &[&str]) -> Self {
        // Another process can take the port before the server does.
        let mut attempts =
            (0..5).map(|_| listener().1).filter_map(|port| Self::start_on(port, options));
        attempts.next().expect("redis-server should start")
    }

    fn start_on(port: u16, options: &[&str]) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        let log = directory.path().join("log");
        let process = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""])
            .args(["--requirepass", PASSWORD, "--logfile", "log"])
            .current_dir(&directory)
            .args(
                options
                    .iter()
                    .map(|it| if *it == "PORT" { port.to_string() } else { it.to_string() }),
            )
            .stdin(Stdio::null())
            .spawn()
            .expect("redis-server should be installed");
        let mut server = Self { process, port, _directory: directory };
        while !std::fs::read_to_string(&log).is_ok_and(|log| log.contains("Ready to accept")) {
            server.process.try_wait().unwrap().is_none().then_some(())?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Some(server)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    /// What the server's own client prints for `command`.
    pub(crate) fn ask(&self, command: &[&str]) -> String {
        let mut client = Command::new("redis-cli");
        client.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        client.env("REDISCLI_AUTH", PASSWORD).args(command).succeed().trim().into()
    }

    /// The names of the entries.
    pub(crate) fn names(&self) -> Vec<String> {
        self.ask(&["KEYS", "orc-jit:[0-9a-f]*"]).lines().map(Into::into).collect()
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub(crate) fn cache(&self) -> Cache {
        Cache::new(store(&self.url(), SECRET))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A store that is patient enough for a busy machine.
fn store(url: &str, secret: &str) -> RedisStore {
    let store = RedisStore::new(url, Secret::new(secret).unwrap()).unwrap();
    store.with_timeout(Duration::from_secs(60))
}

#[test]
fn it_keeps_what_was_used_last() {
    let server = Server::start(&[]);
    let open = || Cache::new(store(&server.url(), SECRET).with_limit(41_000));
    check_oldest_use_goes_first(&open(), &open());
    let lengths = server.names().into_iter().map(|name| server.ask(&["STRLEN", &name]));
    let total: u64 = lengths.map(|length| length.parse::<u64>().unwrap()).sum();
    assert_eq!(server.ask(&["HGET", "orc-jit:sizes", "total"]), total.to_string());
}

#[test]
fn an_entry_that_is_forged_or_moved_is_ignored() {
    /// Writes well-formed entries under the fleet's keys, without its secret.
    struct Stranger(RedisStore, Option<Secret>, Key);
    impl Store for Stranger {
        fn get(&self, _: &Key) -> Result<Option<Bytes>, BoxError> {
            self.0.get(&self.2)
        }

        fn put(&self, _: &Key, entry: Bytes) -> Result<(), BoxError> {
            self.0.put(&self.2, entry)
        }

        fn secret(&self) -> Option<&Secret> {
            self.1.as_ref()
        }
    }
    /// Learns the key that the fleet uses.
    struct Observer(Secret, std::sync::OnceLock<Key>);
    impl Store for Observer {
        fn get(&self, key: &Key) -> Result<Option<Bytes>, BoxError> {
            self.1.get_or_init(|| *key);
            Ok(None)
        }

        fn put(&self, _: &Key, _: Bytes) -> Result<(), BoxError> {
            Ok(())
        }

        fn secret(&self) -> Option<&Secret> {
            Some(&self.0)
        }
    }
    let observer = Arc::new(Observer(Secret::new(SECRET).unwrap(), Default::default()));
    has(&Cache::new(observer.clone()), 1);
    let slot = *observer.1.get().unwrap();

    let server = Server::start(&[]);
    let cache = server.cache();
    for guess in [None, Some(Secret::new("what a stranger guesses").unwrap())] {
        let forger = Cache::new(Stranger(store(&server.url(), SECRET), guess, slot));
        // Without a secret, the seal is right for exactly the key that the fleet asks for.
        forger.put(&slot, &(1_u32, 0_usize), &[Bytes::new()]);
        assert!(!has(&cache, 1));
    }
    put(&cache, 2, 100);
    let name = format!("orc-jit:{slot}");
    let other = server.names().into_iter().find(|other| *other != name).unwrap();
    assert_eq!(server.ask(&["RENAME", &other, &name]), "OK");
    assert!(!has(&cache, 1));
    assert_eq!(cache.stats().rejected, 3);
}

#[test]
fn fleets_with_different_secrets_share_a_server_and_no_entry() {
    let server = Server::start(&[]);
    let (one, other) = (server.cache(), Cache::new(store(&server.url(), "what another knows")));
    put(&one, 1, 100);
    assert!(!has(&other, 1));
    put(&other, 1, 100);
    assert!(has(&one, 1) && has(&other, 1));
}

#[test]
fn a_server_that_is_full_or_read_only_still_serves() {
    let server = Server::start(&[]);
    put(&server.cache(), 1, 100);
    for refusal in [&["CONFIG", "SET", "maxmemory", "1"], &["ACL", "SETUSER", "default", "-@write"]]
    {
        assert_eq!(server.ask(refusal), "OK");
        let cache = server.cache();
        put(&cache, 2, 100);
        assert!(has(&cache, 1) && !has(&cache, 2));
        assert_eq!(cache.stats().failures, 1);
    }
}

#[test]
fn a_lost_connection_costs_nothing_and_a_lost_server_only_misses() {
    let mut server = Server::start(&[]);
    let cache = server.cache();
    put(&cache, 1, 100);
    assert_eq!(server.ask(&["CLIENT", "KILL", "TYPE", "normal"]), "1");
    assert!(has(&cache, 1));
    server.kill();
    put(&cache, 2, 100);
    assert!(!has(&cache, 1));
    assert_eq!(cache.stats().failures, 2);
}

/// If each of the requests waited, they would take an hour.
fn check_is_left_alone(url: &str) {
    let cache = Cache::new(store(url, SECRET).with_timeout(Duration::from_millis(200)));
    assert!((0..20_000).all(|number| !has(&cache, number)));
    assert_eq!(cache.stats().failures, 20_000);
}

#[test]
fn a_server_that_hangs_is_left_alone() {
    let server = Server::start(&[]);
    assert_eq!(server.ask(&["CLIENT", "PAUSE", "600000"]), "OK");
    check_is_left_alone(&server.url());
}

#[test]
fn an_answer_that_trickles_in_is_not_waited_for() {
    let (listener, port) = listener();
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        client.write_all(b"$1000000\r\n").unwrap();
        while client.write_all(b"x").is_ok() {
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    check_is_left_alone(&format!("redis://127.0.0.1:{port}"));
}

#[test]
fn an_entry_beyond_the_limit_is_not_read() {
    let server = Server::start(&[]);
    put(&server.cache(), 1, 10_000);
    let cache = Cache::new(store(&server.url(), SECRET).with_limit(5_000));
    assert!(!has(&cache, 1) && has(&server.cache(), 1));
    assert!(cache.stats().first_failure.unwrap().contains("the limit is 5000"));
}

#[test]
fn an_answer_without_end_is_hung_up_on() {
    // A string, a list and a line.
    for (start, filler) in [("$9000000000\r\n", "x"), ("*9000000000\r\n", ":1\r\n"), ("+", "x")] {
        let (listener, port) = listener();
        let mock = std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(start.as_bytes()).unwrap();
            // Far more than the sockets' buffers hold.
            let block = filler.repeat((1 << 20) / filler.len());
            (0..100).try_for_each(|_| client.write_all(block.as_bytes()))
        });
        let cache = Cache::new(store(&format!("redis://127.0.0.1:{port}"), SECRET));
        assert!(!has(&cache, 1));
        assert!(mock.join().unwrap().is_err(), "all of {start:?} was read");
    }
}

#[test]
fn a_url_can_name_a_user_a_database_and_a_socket() {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("socket").display().to_string();
    let server = Server::start(&["--unixsocket", &socket]);
    assert_eq!(server.ask(&["ACL", "SETUSER", "jit", "on", ">other", "~*", "+@all"]), "OK");
    let open = |url: String| Cache::new(store(&url, SECRET));
    put(&open(format!("redis://jit:other@127.0.0.1:{}/3", server.port)), 1, 100);
    assert!(has(&open(format!("redis+unix://{socket}?db=3&pass={PASSWORD}")), 1));
    assert!(!has(&server.cache(), 1));
}

#[test]
fn no_message_holds_a_password() {
    // The second server quotes the command that it does not know.
    for options in [&[][..], &["--rename-command", "AUTH", ""]] {
        let server = Server::start(options);
        let store = store(&server.url().replace(PASSWORD, "hunter2"), SECRET);
        let shown = format!("{store:?}");
        let cache = Cache::new(store);
        assert!(!has(&cache, 1));
        let message = cache.stats().first_failure.unwrap();
        assert!(message.contains(&server.port.to_string()), "{message}");
        assert!(!format!("{message} {shown} {cache:?}").contains("hunter2"), "{message}");
    }
    let malformed =
        ["redis://:hunter2@127.0.0.1:x", "redis://:hunter2@127.0.0.1/hunter2", "hunter2:x"];
    let unescaped = ["redis://hunter2#x@127.0.0.1", "redis://:x@hunter2?x@127.0.0.1"];
    for url in malformed.into_iter().chain(unescaped) {
        let refusal = RedisStore::new(url, Secret::new(SECRET).unwrap()).unwrap_err();
        assert!(!format!("{refusal} {refusal:?}").contains("hunter2"), "{refusal}");
    }
}
