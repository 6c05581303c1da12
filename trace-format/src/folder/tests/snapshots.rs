//! Snapshots of mapped files, and their cache.

use super::*;
use crate::record::Range;
use crate::{FileId, SnapshotCache};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, UNIX_EPOCH};

fn stored(scratch: &Scratch, id: FileId) -> (Vec<u8>, fs::Metadata) {
    let trace = Trace::open(&scratch.trace).unwrap();
    trace.verify(&mut |_, _| {}).unwrap();
    let (mut file, mut bytes) = (trace.open_file(id).unwrap(), Vec::new());
    file.read_to_end(&mut bytes).unwrap();
    (bytes, file.metadata().unwrap())
}

/// Writes a file that was last modified `age` seconds after 1970.
fn original(home: &Scratch, name: &str, bytes: &[u8], age: u64) -> File {
    let path = home.root.path().join(name);
    fs::write(&path, bytes).unwrap();
    let file = File::open(path).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(age)).unwrap();
    file
}

fn impatient_cache(home: &Scratch) -> SnapshotCache {
    let mut cache = SnapshotCache::open(&home.root.path().join("cache")).unwrap();
    cache.settling_time = Duration::ZERO;
    cache
}

/// Makes a trace of one snapshot.
fn record(source: &File, cache: &SnapshotCache) -> (Scratch, Vec<u8>, fs::Metadata) {
    let scratch = Scratch::new();
    let id = scratch.writer().snapshot(source, b"/p", None, Some(cache)).unwrap();
    let (bytes, metadata) = stored(&scratch, id);
    (scratch, bytes, metadata)
}

#[test]
fn ranges_are_clipped_and_equal_contents_stored_once() {
    let scratch = Scratch::new();
    let writer = scratch.writer();
    let mut bytes = vec![0; 600_001];
    Rng::with_seed(1).fill(&mut bytes);
    let source = original(&scratch, "data", &bytes, 1);
    for (range, expected) in [
        (None, &bytes[..]),
        (Some(Range::new(0, u64::MAX)), &bytes),
        (Some(Range::new(4096, 8192)), &bytes[4096..12288]),
        (Some(Range::new(598_016, 8192)), &bytes[598_016..]),
        (Some(Range::new(1 << 30, 4096)), &[]),
    ] {
        let id = writer.snapshot(&source, b"/data", range, None).unwrap();
        assert!(stored(&scratch, id).0 == expected);
        let offset = Trace::open(&scratch.trace).unwrap().file(id).unwrap().offset;
        assert_eq!(offset, range.map_or(0, |range| range.start));
    }
    assert_eq!(writer.snapshot_bytes(&bytes, b"/twin").unwrap(), FileId(5));
    assert_eq!(fs::read_dir(scratch.trace.join("files")).unwrap().count(), 4);
}

#[test]
fn holes_stay_holes() {
    let scratch = Scratch::new();
    let source = File::create_new(scratch.root.path().join("sparse")).unwrap();
    source.set_len(16 << 20).unwrap();
    source.write_all_at(b"island", 5_000_000).unwrap();
    let id = scratch.writer().snapshot(&source, b"/sparse", None, None).unwrap();
    let (bytes, metadata) = stored(&scratch, id);
    assert!(bytes == fs::read(scratch.root.path().join("sparse")).unwrap());
    assert!(metadata.blocks() <= source.metadata().unwrap().blocks() + 256);
}

#[test]
fn the_cache_shares_a_copy_until_the_original_or_the_copy_changes() {
    let home = Scratch::new();
    let cache = impatient_cache(&home);
    let source = original(&home, "program", b"\x7fELF one", 1);
    let (first, _, cold) = record(&source, &cache);
    let (_second, bytes, warm) = record(&source, &cache);
    assert_eq!((&bytes[..], warm.ino()), (&b"\x7fELF one"[..], cold.ino()));
    assert_ne!(cold.ino(), source.metadata().unwrap().ino());

    let copy = first.files().pop().unwrap();
    overwrite(&copy, b"\x7fELF bad");
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o400)).unwrap();
    let (_third, bytes, fresh) = record(&source, &cache);
    assert_eq!(bytes, b"\x7fELF one");
    assert_eq!(record(&source, &cache).2.ino(), fresh.ino());

    let rebuilt = original(&home, "program", b"\x7fELF two", 2);
    assert_eq!(record(&rebuilt, &cache).1, b"\x7fELF two");
}

#[test]
fn the_cache_passes_over_private_data_and_fresh_files_and_may_vanish() {
    let home = Scratch::new();
    let mut cache = impatient_cache(&home);
    let folder = home.root.path().join("cache");
    assert_eq!(fs::metadata(&folder).unwrap().mode() & 0o777, 0o700);
    let secret = original(&home, "secret", b"password", 1);
    secret.set_permissions(fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(record(&secret, &cache).2.nlink(), 1);

    let program = original(&home, "program", b"\x7fELF", 1);
    cache.settling_time = Duration::from_secs(86_400);
    assert_eq!(record(&program, &cache).2.nlink(), 1);

    cache.settling_time = Duration::ZERO;
    fs::remove_dir(folder).unwrap();
    assert_eq!(record(&program, &cache).1, b"\x7fELF");
}

#[test]
fn the_cache_stays_bounded_under_concurrent_recorders() {
    let home = Scratch::new();
    let contents = |number: u8| [&b"\x7fELF"[..], &[number]].concat();
    let sources: Vec<_> =
        (0..12).map(|n| original(&home, &n.to_string(), &contents(n), 1)).collect();
    let record_all = || {
        let mut cache = impatient_cache(&home);
        cache.capacity = 4 * (64 << 10);
        for (number, source) in (0..).zip(&sources) {
            assert_eq!(record(source, &cache).1, contents(number));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(record_all);
        }
    });
    record_all();
    let entries = fs::read_dir(home.root.path().join("cache")).unwrap().flatten();
    assert!((1..=4).contains(&entries.filter(|it| it.file_type().unwrap().is_file()).count()));
}
