//! Which revision a git checkout is at. It reads git's files, as a CI image may have no git, or one
//! that refuses a checkout of another user's.

use std::io::Read;
use std::path::{Path, PathBuf};

pub const REVISION_LABEL: &str = "git.revision";
pub const ROOT_LABEL: &str = "git.root";
const MAX_FILE: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Checkout {
    pub root: PathBuf,
    pub revision: String,
}

/// Only a regular file, since a pipe would block.
fn read(path: &Path) -> Option<String> {
    let mut text = String::new();
    let file = path.is_file().then(|| std::fs::File::open(path).ok())??;
    file.take(MAX_FILE).read_to_string(&mut text).ok()?;
    Some(text.trim_end().into())
}

impl Checkout {
    /// The one that holds `folder`.
    pub fn around(folder: &Path) -> Option<Self> {
        let folder = std::path::absolute(folder).ok()?;
        let root = folder.ancestors().find(|it| it.join(".git").exists())?;
        // In a linked work tree or a submodule, `.git` is a file that says where the folder is.
        let own = match read(&root.join(".git")) {
            Some(link) => root.join(link.strip_prefix("gitdir: ")?),
            None => root.join(".git"),
        };
        let shared = read(&own.join("commondir")).map_or(own.clone(), |path| own.join(path));
        let head = read(&own.join("HEAD"))?;
        let packed = |name: &str| {
            let list = read(&shared.join("packed-refs"))?;
            list.lines()
                .find_map(|line| Some(line.strip_suffix(name)?.strip_suffix(' ')?.to_owned()))
        };
        let revision = match head.strip_prefix("ref: ") {
            Some(name) => read(&shared.join(name)).or_else(|| packed(name))?,
            None => head,
        };
        let is_hash = revision.len() >= 40 && revision.bytes().all(|it| it.is_ascii_hexdigit());
        is_hash.then(|| Self { root: root.into(), revision })
    }

    pub fn into_labels(self) -> Vec<(String, String)> {
        vec![
            (REVISION_LABEL.into(), self.revision),
            (ROOT_LABEL.into(), self.root.to_string_lossy().into()),
        ]
    }
}
