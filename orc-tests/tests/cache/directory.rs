//! The store in a directory.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use orc_jit::orc_layers::cache::{Cache, CacheError, DirectoryStore};
use orc_tests::{Run, entries};
use tempfile::{TempDir, tempdir};

use crate::support::{check_oldest_use_goes_first, entry_files, has, put};

fn open(path: &Path, limit: u64) -> Cache {
    Cache::new(DirectoryStore::open(path).unwrap().with_limit(limit))
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// An empty directory that is private whatever the umask.
fn private() -> TempDir {
    let directory = tempdir().unwrap();
    set_mode(directory.path(), 0o700);
    directory
}

#[test]
fn it_is_created_private() {
    let parent = private();
    let path = parent.path().join("a/b");
    put(&open(&path, 1 << 20), 1, 100);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&parent.path().join("a")), mode(&path)], [0o700; 2]);
    assert_eq!(Vec::from_iter(entries(&path).iter().map(|file| mode(file))), [0o600; 2]);
    assert!(has(&open(&path, 1 << 20), 1));
}

#[test]
fn what_others_can_write_is_refused() {
    let directory = private();
    let cache = open(directory.path(), 1 << 20);
    put(&cache, 1, 100);
    set_mode(&entry_files(directory.path())[0], 0o666);
    assert!(!has(&cache, 1));

    for mode in [0o770, 0o707, 0o1777] {
        set_mode(directory.path(), mode);
        let refusal = DirectoryStore::open(directory.path());
        assert!(matches!(refusal, Err(CacheError::NotPrivate { .. })), "{mode:o}");
    }
    set_mode(directory.path(), 0o755);
    DirectoryStore::open(directory.path()).unwrap();
    // Only root can give a directory away.
    if std::os::unix::fs::chown(directory.path(), Some(54321), None).is_ok() {
        let refusal = DirectoryStore::open(directory.path());
        assert!(matches!(refusal, Err(CacheError::NotPrivate { .. })));
    }
}

#[test]
fn it_keeps_what_was_used_last() {
    let directory = private();
    let [cache, other] = [(); 2].map(|()| open(directory.path(), 10 * 4096));
    check_oldest_use_goes_first(&cache, &other);
}

#[test]
fn a_damaged_ledger_is_made_anew() {
    let directory = private();
    let cache = open(directory.path(), 10 * 4096);
    for number in 0..30 {
        put(&cache, number, 100);
        fs::write(directory.path().join("ledger.orc-cache"), [0; 16]).unwrap();
        assert!(has(&cache, number) && entry_files(directory.path()).len() <= 10);
    }
}

#[test]
fn a_pipe_or_a_link_in_place_of_an_entry_is_a_miss() {
    let directory = private();
    let cache = open(directory.path(), 1 << 20);
    put(&cache, 1, 100);
    let (entry, other) = (&entry_files(directory.path())[0], directory.path().join("other"));
    fs::rename(entry, &other).unwrap();
    symlink(&other, entry).unwrap();
    assert!(!has(&cache, 1));
    fs::remove_file(entry).unwrap();
    Command::new("mkfifo").arg(entry).succeed();
    assert!(!has(&cache, 1));
    put(&cache, 1, 100);
    assert!(has(&cache, 1));
}

#[test]
fn a_writer_that_is_stuck_holds_up_nobody_for_long() {
    let directory = private();
    let cache = open(directory.path(), 1 << 20);
    put(&cache, 0, 100);
    let ledger = File::open(directory.path().join("ledger.orc-cache")).unwrap();
    ledger.lock().unwrap();
    // If each of these waited, they would take hours.
    (1..5000).for_each(|number| put(&cache, number, 100));
    assert!(has(&cache, 0) && !has(&cache, 1));
    ledger.unlock().unwrap();
    put(&cache, 1, 100);
    assert!(has(&cache, 1));
}

#[test]
fn clearing_and_making_room_delete_only_our_files() {
    let directory = private();
    let digits = "0123456789abcdef".repeat(4);
    let theirs = [&digits, &format!("{digits}.o"), "notes.orc-cache", "ledger"];
    theirs.iter().for_each(|name| fs::write(directory.path().join(name), [1; 50_000]).unwrap());
    fs::create_dir(directory.path().join(format!("{digits}.orc-cache"))).unwrap();
    let before = entries(directory.path());

    let cache = open(directory.path(), 10 * 4096);
    (0..20).for_each(|number| put(&cache, number, 100));
    let store = DirectoryStore::open(directory.path()).unwrap();
    let usage = store.usage().unwrap();
    assert_eq!((usage.entries, usage.bytes), (10, 10 * 4096));
    assert_eq!(store.clear().unwrap(), usage);
    assert_eq!(entries(directory.path()), before);
}

const KEYS: u32 = 24;
const LIMIT: u64 = 1 << 20;

/// Processes of this test's own program write, and are killed.
#[test]
fn killed_writers_leave_no_wrong_entry_and_no_excess() {
    const VARIABLE: &str = "ORC_TEST_WRITE_TO";
    if let Some(path) = std::env::var_os(VARIABLE) {
        let cache = open(path.as_ref(), LIMIT);
        for turn in 0..100_000 {
            put(&cache, turn % KEYS, 1000 + (turn as usize * 7919) % 200_000);
            if turn == 0 {
                eprintln!();
            }
        }
        return;
    }
    let directory = private();
    let cache = open(directory.path(), LIMIT);
    let (_, test) = concat!(module_path!(), "::killed_writers").split_once("::").unwrap();
    for round in 0..20 {
        let writers = [(); 3].map(|()| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([test, "--nocapture"]).env(VARIABLE, directory.path());
            command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        });
        for (index, mut writer) in (0..).zip(writers) {
            std::io::Read::read_exact(writer.stderr.as_mut().unwrap(), &mut [0]).unwrap();
            std::thread::sleep(Duration::from_micros((round * 3 + index) * 2741 % 10_000));
            (0..KEYS).for_each(|number| _ = has(&cache, number));
            writer.kill().unwrap();
            writer.wait().unwrap();
        }
        let sizes = entries(directory.path()).into_iter().map(|it| it.metadata().unwrap().len());
        assert!(sizes.sum::<u64>() <= LIMIT + 16);
    }
    let stats = cache.stats();
    assert!(stats.hits > 0 && stats.rejected == 0 && stats.failures == 0, "{stats:?}");
}
