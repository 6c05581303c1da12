//! Describes the image that exec has made, and loads the runtime beside it.

use crate::segment::Segment;
use crate::snapshots::{Snapshot, Snapshots};
use crate::vdso::{self, Vdso};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};
use retake_record_runtime::protocol::{Boot, ImageRegion, MAX_IMAGE_REGIONS};
use retake_runtime::layout::{RESERVED, SHARED, page_down};
use retake_trace_format::{FileId, Gpr, PAGE, Protection, Range, Registers};
use retake_tracee::{Image, MapsEntry, Stopped, Tid};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;

const CODE_SEGMENT_64: u64 = 0x33;

pub enum Problem {
    /// The process was killed.
    Gone,
    /// This program can only run unrecorded. The text goes after its name.
    Unrecordable(String),
    /// The same, because of this machine or its settings.
    Hindered(String),
    /// It would have other privileges natively, and gets them only from an exec that is not traced.
    Privileged(&'static str),
    /// The trace cannot be written.
    Write(io::Error),
}

impl From<retake_tracee::Error> for Problem {
    fn from(error: retake_tracee::Error) -> Self {
        match error {
            retake_tracee::Error::Gone => Self::Gone,
            error => Self::Hindered(format!("cannot be prepared for recording: {error}")),
        }
    }
}

fn unreadable(error: io::Error) -> Problem {
    let problem = format!("cannot be read, so it cannot be recorded: {error}");
    match crate::remedy::for_shortage(&error) {
        Some(remedy) => Problem::Hindered(format!("{problem}; {remedy}")),
        None => Problem::Unrecordable(problem),
    }
}

/// The path of the program that a process runs, or failing that its name.
pub fn executable(tid: Tid) -> Vec<u8> {
    let path = fs::read_link(tid.proc("exe")).map(|path| path.into_os_string().into_vec());
    path.unwrap_or_else(|_| tid.status_field("Name").unwrap_or_default().into_bytes())
}

/// The path that was given to exec. For a script, it is not that of the program which runs.
pub fn named_path(tracee: &Stopped) -> Option<Vec<u8>> {
    let vector = fs::read(tracee.tid().proc("auxv")).ok()?;
    let words: Vec<_> = vector.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let [_, start] = *words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_EXECFN)?;
    // It is the last string on the stack, and has at most a page.
    let mut path = vec![0; (page_down(start) + 2 * PAGE - start) as usize];
    if tracee.read(start, &mut path).is_err() {
        path.truncate(path.len() - PAGE as usize);
        tracee.read(start, &mut path).ok()?;
    }
    path.truncate(path.iter().position(|byte| *byte == 0)?);
    Some(path)
}

/// A path by which the process can exec its program again. If it can, that is the one that it
/// used, which gives it its name.
pub fn path_for_repeat(tracee: &Stopped) -> Vec<u8> {
    let tid = tracee.tid();
    let identity =
        |path: std::path::PathBuf| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_same = |path: &Vec<u8>| {
        !path.starts_with(b"/dev/fd/")
            && identity(tid.proc("cwd").join(OsStr::from_bytes(path))) == identity(tid.proc("exe"))
    };
    let path = named_path(tracee).filter(is_same).unwrap_or_else(|| executable(tid));
    if path.contains(&b'/') { path } else { [b"./", &path[..]].concat() }
}

pub fn is_64_bit(tracee: &Stopped) -> bool {
    tracee.registers().is_ok_and(|registers| registers.cs == CODE_SEGMENT_64)
}

pub struct Loader {
    runtime: Image,
    vdso: Option<(Vdso, FileId)>,
}

impl Loader {
    pub fn new() -> Self {
        let runtime =
            Image::parse(retake_runtime_images::RECORD).expect("the runtime is an ELF file");
        assert_eq!(runtime.extent.start, retake_runtime::layout::IMAGE);
        Self { runtime, vdso: None }
    }

    pub fn vdso_file(&self) -> Option<FileId> {
        self.vdso.as_ref().map(|(_, id)| *id)
    }

    /// Fills in what `boot` says about the program, and leaves the tracee ready to start the
    /// runtime. If this fails, the tracee can still run natively.
    pub fn load(
        &mut self,
        tracee: &mut Stopped,
        boot: &mut Boot,
        slot_number: u64,
        segment: &Segment,
        snapshots: &Snapshots,
    ) -> Result<(), Problem> {
        let outcome = self.try_to_load(tracee, boot, slot_number, segment, snapshots);
        // The files in /proc of a process that has been killed fail in many ways.
        outcome.map_err(|problem| tracee.registers().map_or_else(Problem::from, |_| problem))
    }

    fn try_to_load(
        &mut self,
        tracee: &mut Stopped,
        boot: &mut Boot,
        slot_number: u64,
        segment: &Segment,
        snapshots: &Snapshots,
    ) -> Result<(), Problem> {
        let registers = tracee.registers()?;
        let program = File::open(tracee.tid().proc("exe")).map_err(unreadable)?;
        check_privileges(&program)?;
        if registers.cs != CODE_SEGMENT_64 {
            return Err(Problem::Unrecordable(
                "is a 32-bit program, which Retake cannot record".into(),
            ));
        }
        boot.registers = Registers {
            pc: registers.rip,
            flags: Registers::INITIAL_FLAGS,
            ..Registers::default()
        };
        boot.registers[Gpr::Rsp] = registers.rsp;
        boot.signal_mask = tracee.signal_mask()?;
        self.describe(tracee, boot, &program, snapshots)?;
        if let Err(problem) = self.map_runtime(tracee, segment) {
            tracee.set_signal_mask(boot.signal_mask)?;
            return Err(problem);
        }
        let start =
            retake_tracee::Registers { rip: self.runtime.entry, rdi: slot_number, ..registers };
        Ok(tracee.set_registers(&start)?)
    }

    fn describe(
        &mut self,
        tracee: &mut Stopped,
        boot: &mut Boot,
        program: &File,
        snapshots: &Snapshots,
    ) -> Result<(), Problem> {
        let tid = tracee.tid();
        let mut files: Vec<(Vec<u8>, Snapshot, Vec<u64>)> = Vec::new();
        (boot.region_count, boot.clock_gettime) = (0, 0);
        for entry in MapsEntry::all(tid).map_err(unreadable)? {
            let range = Range::between(entry.start, entry.end);
            let mut region = ImageRegion {
                range,
                protection: Protection(entry.protection),
                is_stack: entry.name == b"[stack]",
                identity: 0,
                file: FileId(0),
                offset: entry.offset,
                written: Range::default(),
            };
            match entry.name.as_slice() {
                b"" | b"[heap]" => {}
                b"[stack]" => {
                    region.written = Range::between(boot.registers[Gpr::Rsp], range.end());
                    vdso::drop_from_stack(tracee, region.written)?;
                }
                b"[vdso]" => {
                    let (vdso, id) = self.hide_vdso(tracee, range, snapshots)?;
                    boot.clock_gettime =
                        vdso.clock_gettime.map_or(0, |offset| range.start + offset);
                    (region.identity, region.file) = (u64::MAX, *id);
                }
                [b'[', ..] => continue,
                name => {
                    if files.iter().all(|(known, ..)| known != name) {
                        let (snapshot, tails) = store(tid, &entry, program, snapshots)?;
                        files.push((entry.name.clone(), snapshot, tails));
                    }
                    let (_, snapshot, tails) =
                        files.iter().find(|(known, ..)| known == name).expect("it was just added");
                    (region.identity, region.file) = (snapshot.identity, snapshot.id);
                    let mut pages = tails
                        .iter()
                        .map(|offset| offset.wrapping_sub(entry.offset))
                        .filter(|at| *at < range.length);
                    if let Some(first) = pages.next() {
                        region.written = Range::between(
                            range.start + first,
                            range.start + pages.next_back().unwrap_or(first) + PAGE,
                        );
                    }
                }
            }
            let too_many = || {
                Problem::Unrecordable(format!(
                    "has more than {MAX_IMAGE_REGIONS} segments, which is Retake's limit"
                ))
            };
            *boot.regions.get_mut(boot.region_count).ok_or_else(too_many)? = region;
            boot.region_count += 1;
        }
        Ok(())
    }

    fn hide_vdso(
        &mut self,
        tracee: &mut Stopped,
        range: Range,
        snapshots: &Snapshots,
    ) -> Result<&(Vdso, FileId), Problem> {
        let known = match &mut self.vdso {
            Some(known) => known,
            empty => {
                let mut original = vec![0; range.length as usize];
                tracee.read(range.start, &mut original)?;
                let vdso = Vdso::disguise(&original).map_err(|error| {
                    Problem::Unrecordable(format!("has a vDSO that cannot be read: {error}"))
                })?;
                let id = snapshots
                    .writer
                    .snapshot_bytes(&vdso.bytes, b"[vdso]")
                    .map_err(Problem::Write)?;
                empty.insert((vdso, id))
            }
        };
        known.0.apply(tracee, range.start)?;
        Ok(known)
    }

    fn map_runtime(&self, tracee: &mut Stopped, segment: &Segment) -> Result<(), Problem> {
        let map = |start, length, protection: i32, placement: i32| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
            (libc::SYS_mmap, [start, length, protection as u64, flags as u64, u64::MAX, 0])
        };
        let image = &self.runtime.extent;
        let attach =
            (libc::SYS_shmat, [segment.id as u64, SHARED.start, libc::SHM_REMAP as u64, 0, 0, 0]);
        let [reserved, mapped, mut attached] = tracee.run_calls(&[
            map(RESERVED.start, RESERVED.length, libc::PROT_NONE, libc::MAP_FIXED_NOREPLACE),
            map(
                image.start,
                image.end - image.start,
                libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
                libc::MAP_FIXED,
            ),
            attach,
        ])?;
        let effective_user =
            || tracee.tid().status_field("Uid")?.split_whitespace().nth(1)?.parse().ok();
        if attached == -i64::from(libc::EACCES)
            && let Some(user) = effective_user()
        {
            segment.lend_to(user);
            [attached] = tracee.run_calls(&[attach])?;
        }
        for (result, what) in [
            (reserved, "cannot reserve 256 GiB of addresses for the recorder (raise `ulimit -v`)"),
            (mapped, "may not map the recorder's code (a security policy forbids writable code)"),
            (
                attached,
                "cannot attach the recorder's shared memory (it may be in another IPC namespace)",
            ),
        ] {
            if result < 0 {
                return Err(Problem::Hindered(format!(
                    "{what}: {}",
                    io::Error::from_raw_os_error(-result as i32)
                )));
            }
        }
        Ok(self.runtime.copy_into(tracee)?)
    }
}

pub fn check_privileges(program: &File) -> Result<(), Problem> {
    let mode = program.metadata().map_err(unreadable)?.mode();
    let set_gid = libc::S_ISGID | libc::S_IXGRP;
    // SAFETY: with no buffer, it only reports the attribute's size.
    let has_capabilities = || unsafe {
        libc::fgetxattr(
            std::os::fd::AsRawFd::as_raw_fd(program),
            c"security.capability".as_ptr(),
            std::ptr::null_mut(),
            0,
        ) > 0
    };
    if mode & libc::S_ISUID != 0 {
        Err(Problem::Privileged("is set-uid"))
    } else if mode & set_gid == set_gid {
        Err(Problem::Privileged("is set-gid"))
    } else if !nix::unistd::geteuid().is_root() && has_capabilities() {
        Err(Problem::Privileged("has file capabilities"))
    } else {
        Ok(())
    }
}

/// Stores the program or its interpreter. Also returns the offsets of the pages in which the
/// kernel has zeroed what follows a segment, in rising order.
fn store(
    tid: Tid,
    entry: &MapsEntry,
    program: &File,
    snapshots: &Snapshots,
) -> Result<(Snapshot, Vec<u64>), Problem> {
    let is_program =
        program.metadata().is_ok_and(|it| it.ino() == entry.inode) || entry.name == executable(tid);
    let name = OsStr::from_bytes(&entry.name);
    let in_its_root = || File::open(tid.proc("root").join(OsStr::from_bytes(&entry.name[1..])));
    let file =
        if is_program { program.try_clone() } else { File::open(name).or_else(|_| in_its_root()) };
    let file = match file.map_err(unreadable)? {
        // In another mount namespace, the same path can be another file.
        file if !is_program && file.metadata().is_ok_and(|it| it.ino() != entry.inode) => {
            in_its_root().unwrap_or(file)
        }
        file => file,
    };
    let reader = ReadCache::new(&file);
    let header = elf::FileHeader64::<LittleEndian>::parse(&reader);
    let segments = header.and_then(|header| header.program_headers(LittleEndian, &reader));
    let mut tails: Vec<_> = segments
        .map_err(|_| {
            Problem::Unrecordable("is not a 64-bit ELF program, so Retake cannot record it".into())
        })?
        .iter()
        .filter(|it| {
            it.p_type(LittleEndian) == elf::PT_LOAD
                && it.p_memsz(LittleEndian) > it.p_filesz(LittleEndian)
        })
        .map(|it| page_down(it.p_offset(LittleEndian).wrapping_add(it.p_filesz(LittleEndian))))
        .collect();
    tails.sort_unstable();
    let snapshot =
        snapshots.take(&file, &entry.name, Range::new(0, u64::MAX)).map_err(Problem::Write)?;
    Ok((snapshot, tails))
}
