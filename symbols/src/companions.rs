//! The files that a module's debug information needs or names, and copies that stand for them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Stripped from the module. Its key is the build id, or else the debug link's checksum.
    Separate,
    /// Made by dwz. Its key is the identity that the link to it has.
    Supplementary,
    /// A `.dwo` file. Its key is the unit's id.
    Split,
    /// A `.dwp` file. Its key is the id of the module's first split unit.
    Package,
    /// Its key is the path in the debug information.
    Source,
}

impl Role {
    const ALL: [Self; 5] =
        [Self::Separate, Self::Supplementary, Self::Split, Self::Package, Self::Source];

    /// The kind of a trace's attachment.
    pub fn name(self) -> &'static str {
        match self {
            Self::Separate => "debug",
            Self::Supplementary => "dwz",
            Self::Split => "dwo",
            Self::Package => "dwp",
            Self::Source => "source",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

/// A file that was found for a module.
#[derive(Clone, Debug)]
pub struct Companion {
    pub role: Role,
    pub key: Vec<u8>,
    /// Where the module expects it.
    pub named: PathBuf,
    pub found: PathBuf,
}

/// Where each companion was, and where its copy is.
#[derive(Clone, Debug, Default)]
pub struct Copies(HashMap<(Role, Vec<u8>), (PathBuf, PathBuf)>);

impl Copies {
    pub fn add(&mut self, role: Role, key: &[u8], named: PathBuf, copy: PathBuf) {
        self.0.entry((role, key.into())).or_insert((named, copy));
    }

    pub fn find(&self, role: Role, key: &[u8]) -> Option<PathBuf> {
        self.0.get(&(role, key.into())).map(|(_, copy)| copy.clone())
    }

    /// Where the file was that `path` is a copy of, or else `path`.
    pub(crate) fn original<'a>(&'a self, role: Role, key: &[u8], path: &'a Path) -> &'a Path {
        let entry = self.0.get(&(role, key.into())).filter(|(_, copy)| copy == path);
        entry.map_or(path, |(named, _)| named)
    }

    /// The copy, if there is one, and then `others`.
    pub(crate) fn before(&self, role: Role, key: &[u8], others: Vec<PathBuf>) -> Vec<PathBuf> {
        self.find(role, key).into_iter().chain(others).collect()
    }
}
