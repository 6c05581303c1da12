//! Finds debug information that is kept apart from the program.

use std::env;
use std::path::{Path, PathBuf};

use crate::bytes::string_at;
use crate::companions::{Companion, Role};
use crate::elf::Elf;
use crate::sources::SourceMap;
use crate::text::{Warnings, as_path, shown};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub path: PathBuf,
    pub elf: Elf,
}

fn chosen_folders() -> Vec<PathBuf> {
    let list = env::var_os("RETAKE_DEBUG_PATH").unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn debug_folders() -> Vec<PathBuf> {
    let mut folders = chosen_folders();
    folders.push(SYSTEM_FOLDER.into());
    folders
}

fn by_build_id(id: &[u8]) -> Vec<PathBuf> {
    let Some((first, rest)) = id.split_first() else { return Vec::new() };
    let rest: String = rest.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    let name = format!(".build-id/{first:02x}/{rest}.debug");
    debug_folders().iter().map(|folder| folder.join(&name)).collect()
}

/// Where a file that was at `path` may be: there, beside `program`, or in a debug folder.
pub fn places(path: &Path, program: &Path, map: &SourceMap) -> Vec<PathBuf> {
    let mut places = map.candidates(path);
    if let Some(name) = path.file_name() {
        places.extend(map.candidates(&program.with_file_name(name)));
        places.extend(chosen_folders().iter().map(|folder| folder.join(name)));
    }
    places
}

pub fn open_all(paths: Vec<PathBuf>) -> impl Iterator<Item = DebugFile> {
    paths.into_iter().filter_map(|path| Some(DebugFile { elf: Elf::open(&path)?, path }))
}

/// The file that was stripped from `elf`, by build id or debug link.
pub fn separate(elf: &Elf, path: &Path, map: &SourceMap, warnings: &Warnings) -> Option<DebugFile> {
    let id = elf.build_id();
    let mut paths = id.map(by_build_id).unwrap_or_default();
    let link = debug_link(elf);
    if let Some((name, _)) = &link {
        let folder = path.parent().unwrap_or(Path::new("/"));
        paths.extend(places(&folder.join(name), path, map));
        paths.extend(map.candidates(&folder.join(".debug").join(name)));
        let below_root = folder.strip_prefix("/").unwrap_or(folder);
        paths.extend(debug_folders().iter().map(|root| root.join(below_root).join(name)));
    }
    let paths = map.copies.before(Role::Separate, &separate_key(elf), paths);
    let mut stale = None;
    // A link may have the program's own name, so the program can be among these.
    for file in open_all(paths).filter(|file| file.elf.has_debug_information()) {
        let is_match = match (id, file.elf.build_id(), &link) {
            (Some(wanted), Some(found), _) => wanted == found,
            (_, _, Some((_, checksum))) => crc32fast::hash(&file.elf.bytes) == *checksum,
            _ => false,
        };
        if is_match {
            return Some(file);
        }
        stale.get_or_insert(file.path);
    }
    let remedy = "name the right file's folder in RETAKE_DEBUG_PATH";
    let is_installed = ["/usr", "/lib", "/lib64", "/bin"].iter().any(|top| path.starts_with(top));
    let problem = match (stale, link) {
        (Some(stale), _) => format!("{} is for another build of {}", shown(&stale), shown(path)),
        // Distributions strip everything, which is not worth a word.
        (None, Some((name, _))) if !is_installed => {
            format!("{}, the debug information of {}, was not found", shown(&name), shown(path))
        }
        _ => return None,
    };
    warnings.add("separate", format!("{problem}; {remedy}"));
    None
}

fn separate_key(elf: &Elf) -> Vec<u8> {
    let checksum = || Some(debug_link(elf)?.1.to_le_bytes().into());
    elf.build_id().map(Vec::from).or_else(checksum).unwrap_or_default()
}

/// Whether `file`, which was stripped from `elf`, is the distribution's or a copy of that.
pub fn is_from_system(elf: &Elf, file: &DebugFile, map: &SourceMap) -> bool {
    map.copies.original(Role::Separate, &separate_key(elf), &file.path).starts_with(SYSTEM_FOLDER)
}

/// Describes `file`, which was stripped from `elf`. `path` is that of `elf`.
pub fn separate_companion(elf: &Elf, path: &Path, file: &DebugFile) -> Companion {
    let link = debug_link(elf).filter(|_| !file.path.starts_with(SYSTEM_FOLDER));
    let named = link.map_or(file.path.clone(), |(name, _)| path.with_file_name(name));
    Companion { role: Role::Separate, key: separate_key(elf), named, found: file.path.clone() }
}

fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let link = elf.stored(elf.section(".gnu_debuglink")?)?;
    let name = string_at(&link, 0);
    let checksum = link.get((name.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
    Some((as_path(name).file_name()?.into(), u32::from_le_bytes(*checksum)))
}

/// The file into which dwz moved what several programs share. `path` is that of `elf`.
pub fn supplementary(
    elf: &Elf,
    path: &Path,
    map: &SourceMap,
) -> Result<Option<(Elf, Companion)>, PathBuf> {
    let Some((name, id)) = supplementary_link(elf) else { return Ok(None) };
    // A relative name starts from the real file, and build id folders hold symbolic links.
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let named = real.with_file_name("").join(&name);
    let mut paths = map.copies.before(Role::Supplementary, &id, places(&named, path, map));
    paths.extend(by_build_id(&id));
    let is_match = |elf: &Elf| {
        elf.build_id() == Some(&id) || supplementary_link(elf).is_some_and(|(_, own)| own == id)
    };
    let file = open_all(paths).find(|file| is_match(&file.elf)).ok_or(name)?;
    Ok(Some((file.elf, Companion { role: Role::Supplementary, key: id, named, found: file.path })))
}

/// A name and an identity, in the GNU form or that of DWARF 5.
fn supplementary_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    let (section, before_name, before_id) = match elf.section(".gnu_debugaltlink") {
        Some(section) => (section, 0, 1),
        None => (elf.section(".debug_sup")?, 3, 2),
    };
    let link = elf.stored(section)?;
    let name = string_at(&link, before_name);
    Some((as_path(name).to_owned(), link.get(before_name + name.len() + before_id..)?.to_vec()))
}
