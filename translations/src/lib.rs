//! Keeps [bundles](retake_runtime::bundle) between runs, so that a file's code is translated once.
//!
//! A bundle is made from a snapshot's bytes, which are checked against their hash. All that it takes
//! from a process that has run is a list of offsets, and any list gives correct code. So nothing here
//! can change what a program does, and whatever fails only costs time.

mod entry;
mod learning;
mod pruning;
#[cfg(test)]
mod tests;

pub use entry::Entry;
pub use learning::Learner;

use retake_runtime::bundle::Recipe;
use retake_runtime::{Engine, Flavour, layout};
use retake_trace_format::Range;
use retake_trace_format::cpu::Features;
use retake_trace_format::index::Hash;
use std::path::{Path, PathBuf};

const FOLDER: &str = "translations";
const CAPACITY: u64 = 1_000_000_000;

#[derive(Debug)]
pub struct Store {
    folder: PathBuf,
    capacity: u64,
}

/// What a bundle is of.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    hash: Hash,
    /// Where in the snapshot the code begins.
    offset: u64,
    recipe: Recipe,
    /// A digest of all that, and of the translator.
    key: u128,
}

impl Subject {
    /// For code that a runtime has at `range`. `None` if no bundle can be of that.
    pub fn new(
        hash: Hash,
        offset: u64,
        range: Range,
        flavour: Flavour,
        features: Features,
    ) -> Option<Self> {
        const LARGEST: u64 = 512 << 20;
        static HOST: std::sync::OnceLock<retake_runtime::Host> = std::sync::OnceLock::new();
        // Asking the processor takes a trip to the hypervisor.
        let host = *HOST.get_or_init(|| Engine::host_at(layout::CODE_CACHE));
        let recipe = Recipe::new(range, flavour, features, host);
        let about = [offset, recipe.range.start, range.length, flavour as u64, features.0];
        let translator = [retake_runtime_images::FINGERPRINT, host.has_quick_loop.into()];
        let mut hasher = blake3::Hasher::new();
        hasher.update(&hash.0);
        about.iter().chain(&translator).for_each(|word| _ = hasher.update(&word.to_le_bytes()));
        let key = u128::from_le_bytes(*hasher.finalize().as_bytes().first_chunk()?);
        (flavour.sampled().is_some() && range.length <= LARGEST).then_some(Self {
            hash,
            offset,
            recipe,
            key,
        })
    }

    pub fn key(&self) -> u128 {
        self.key
    }
}

impl Store {
    /// The one in Retake's `cache` folder. `None` if that cannot be made, or is someone else's.
    pub fn open(cache: &Path) -> Option<Self> {
        retake_trace_format::private_folder(cache)?;
        let folder = retake_trace_format::private_folder(&cache.join(FOLDER))?;
        Some(Self { folder, capacity: CAPACITY })
    }

    /// The same, but it creates nothing.
    pub fn open_if_present(cache: &Path) -> Option<Self> {
        cache.join(FOLDER).is_dir().then(|| Self::open(cache))?
    }

    fn path(&self, subject: &Subject, extension: &str) -> PathBuf {
        self.folder.join(format!("{:032x}.{extension}", subject.key))
    }
}
