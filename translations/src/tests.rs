use crate::{Learner, Store, Subject};
use retake_runtime::Flavour;
use retake_runtime::bundle::{Bundle, Head};
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;
use retake_trace_format::index::Hash;
use std::fs;
use std::path::PathBuf;

const FUNCTIONS: u32 = 512;

/// A store, and a file of small functions that differ with `variant`.
struct Fixture {
    store: Store,
    folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Store::open(&folder.path().join("cache")).unwrap(), folder }
    }

    fn file(&self, variant: u8) -> (Subject, PathBuf) {
        // mov eax, variant; nop; nop; ret
        let bytes = [0xb8, variant, 0, 0, 0, 0x90, 0x90, 0xc3].repeat(FUNCTIONS as usize);
        let path = self.folder.path().join(format!("file-{variant}"));
        fs::write(&path, &bytes).unwrap();
        let (hash, range) = (Hash(blake3::hash(&bytes).into()), Range::new(0x40_0000, 4096));
        (Subject::new(hash, 0, range, Flavour::Plain, Features::DEFAULT).unwrap(), path)
    }

    /// What one recording does that has missed these functions.
    fn run(&self, variant: u8, functions: std::ops::Range<u32>) -> Option<Vec<u8>> {
        let (subject, path) = self.file(variant);
        let known = self.stored(variant);
        Learner::new(subject, path, known.as_deref()).learn(&self.store, &misses(functions))
    }

    fn stored(&self, variant: u8) -> Option<Vec<u8>> {
        self.store.find(&self.file(variant).0)?.read()
    }
}

fn misses(functions: std::ops::Range<u32>) -> Vec<Head> {
    functions.map(|it| Head::new(8 * it, it % 2 == 0)).collect()
}

fn heads(bundle: &[u8]) -> Vec<Head> {
    Bundle::parse(bundle).unwrap().index.heads().collect()
}

#[test]
fn a_bundle_is_made_once_it_pays_and_then_grows() {
    let fixture = Fixture::new();
    assert_eq!(fixture.run(0, 0..100), None);
    let first = fixture.run(0, 0..100).unwrap();
    assert_eq!(heads(&first), misses(0..100));
    assert_eq!(fixture.stored(0), Some(first));

    let runs = (1..100).find(|_| fixture.run(0, 100..110).is_some());
    assert_eq!(runs, Some(14));
    assert_eq!(heads(&fixture.stored(0).unwrap()), misses(0..110));
    assert_eq!(fixture.stored(1), None);
}

#[test]
fn what_few_runs_want_is_left_out() {
    let fixture = Fixture::new();
    fixture.run(0, 0..200);
    fixture.run(0, 0..200).unwrap();
    // Thirty tests of one binary, each with code of its own, run over and over.
    for test in (0..30).cycle().take(300) {
        assert_eq!(fixture.run(0, 200 + 10 * test..210 + 10 * test), None);
    }
    let grown = (0..60).find_map(|_| fixture.run(0, 200..210)).unwrap();
    assert_eq!(heads(&grown), misses(0..210));
}

#[test]
fn any_damage_to_an_entry_is_noticed() {
    let fixture = Fixture::new();
    for variant in [0, 0, 1, 1] {
        fixture.run(variant, 0..20);
    }
    let [path, other] =
        [0, 1].map(|variant| fixture.store.path(&fixture.file(variant).0, "bundle"));
    let (intact, mut rng) = (fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
    let mut damaged = vec![fs::read(other).unwrap(), [&intact[..], &[0]].concat()];
    for _ in 0..100 {
        let (at, mut bytes) = (rng.usize(..intact.len()), intact.clone());
        damaged.push(bytes[..at].to_vec());
        bytes[at] ^= 1 << rng.u8(..8);
        damaged.push(bytes);
    }
    for bytes in damaged {
        fs::write(&path, bytes).unwrap();
        assert_eq!(fixture.stored(0), None);
        assert!(fixture.store.find(&fixture.file(0).0).and_then(|it| it.into_file()).is_none());
    }
    fixture.run(0, 0..20);
    fixture.run(0, 0..20);
    assert_eq!(fs::read(&path).unwrap(), intact);
}

#[test]
fn a_snapshot_that_lacks_its_hash_is_not_bundled() {
    let fixture = Fixture::new();
    let ((subject, _), (_, other)) = (fixture.file(0), fixture.file(1));
    let mut learner = Learner::new(subject, other, None);
    assert!((0..5).all(|_| learner.learn(&fixture.store, &misses(0..20)).is_none()));
    assert_eq!(fixture.stored(0), None);
}

#[test]
fn any_wish_list_will_do() {
    let (fixture, mut rng) = (Fixture::new(), fastrand::Rng::with_seed(2));
    for variant in 0..20 {
        let junk: Vec<_> = (0..rng.usize(..300)).map(|_| rng.u8(..) * rng.u8(..2)).collect();
        fs::write(fixture.store.path(&fixture.file(variant).0, "wishes"), junk).unwrap();
        let bundle = (0..3).find_map(|_| fixture.run(variant, 0..200)).unwrap();
        let offsets: Vec<_> = heads(&bundle).iter().map(|head| head.offset).collect();
        assert!((0..200).all(|function| offsets.contains(&(8 * function))));
    }
}

#[test]
fn writers_that_race_leave_a_whole_entry() {
    let fixture = Fixture::new();
    let (subject, path) = fixture.file(0);
    std::thread::scope(|scope| {
        for first in [0, 100, 200, 300] {
            let (store, path) = (&fixture.store, &path);
            scope.spawn(move || {
                for _ in 0..40 {
                    Learner::new(subject, path.clone(), None)
                        .learn(store, &misses(first..first + 200));
                    assert!(store.find(&subject).is_none_or(|entry| entry.read().is_some()));
                }
            });
        }
    });
    assert!(fixture.stored(0).is_some());
}

#[test]
fn the_store_keeps_within_its_capacity() {
    let mut fixture = Fixture::new();
    fixture.store.capacity = 400_000;
    for variant in (0..30).flat_map(|variant| [variant; 2]) {
        fixture.run(variant, 0..FUNCTIONS);
    }
    let files = fs::read_dir(&fixture.store.folder).unwrap();
    let total: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((100_000..=400_000).contains(&total), "{total}");
    assert!(fixture.stored(0).is_none() && fixture.stored(29).is_some());
}
