//! Builds the runtimes with a nested cargo, because they need their own panic strategy, link-time
//! optimisation and linker script, which stable cargo cannot give to part of a build.
//!
//! The nested package is generated. Checked in, it would confuse `cargo install --git`, and
//! `cargo package` would drop it.

use std::error::Error;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const CRATES: [&str; 7] = [
    "retake-ordering",
    "retake-record-runtime",
    "retake-replay-runtime",
    "retake-runtime",
    "retake-syscalls",
    "retake-trace-format",
    "retake-translator",
];
const PROGRAMS: [&str; 2] = ["record", "replay"];
/// The `libc` crate asks for these, though the runtimes use only its constants. Empty archives
/// stand in, so no C library need be installed, and a call into one fails to link.
const EMPTY_LIBRARIES: [&str; 4] = ["c", "m", "pthread", "rt"];

const MANIFEST: &str = r#"
[package]
name = "runtimes"
edition = "2024"

[workspace]

# Not `release`, which the user's cargo configuration may alter.
[profile.runtime]
inherits = "release"
opt-level = 3
panic = "abort"
lto = "fat"
codegen-units = 1
"#;

/// Naming the linker script makes cargo link again when it changes.
const PROGRAM_HEAD: &str = r#"
#![no_std]
#![no_main]
const _: &str = include_str!("../../runtime.ld");
"#;

/// The address is `retake_runtime::layout::IMAGE`; the loader checks that they agree.
const LINKER_SCRIPT: &str = "
ENTRY(_start)
SECTIONS {
  . = 0x550000000000 + SIZEOF_HEADERS;
  .text : { *(.text .text.*) . = ALIGN(4096); }
  .rodata : { *(.rodata .rodata.*) }
  . = ALIGN(4096);
  .data : { *(.data .data.* .got .got.*) }
  .bss : { *(.bss .bss.*) }
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table .gcc_except_table.* .note.*) }
}
";

fn main() -> Result<(), Box<dyn Error>> {
    if env::var("CARGO_CFG_TARGET_ARCH")? != "x86_64" || env::var("CARGO_CFG_TARGET_OS")? != "linux"
    {
        return Err("Retake runs only on Linux x86-64".into());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Clippy, `check` and `build` each have their own `OUT_DIR`, and can share one nested build.
    let package = env::var_os("RETAKE_RUNTIMES_DIR").map_or(out.join("runtimes"), PathBuf::from);
    generate(&package)?;

    // The nearest lock file pins versions that are already downloaded, unless the outer build
    // ignored it, as `cargo install` does without `--locked`. Then any downloaded ones must do.
    let lock = package.join("Cargo.lock");
    if lock.exists() && !cargo("fetch", &package)?.output()?.status.success() {
        fs::remove_file(lock)?;
    }
    if !cargo("build", &package)?.arg("--profile=runtime").status()?.success() {
        return Err("the runtimes did not build; the compiler's messages are above".into());
    }
    let built = package.join("target").join(TARGET).join("runtime");
    let mut fingerprint = DefaultHasher::new();
    for program in PROGRAMS {
        fs::copy(built.join(program), out.join(program))?;
        fingerprint.write(&fs::read(out.join(program))?);
    }
    fs::write(out.join("fingerprint"), fingerprint.finish().to_le_bytes())?;
    Ok(())
}

fn cargo(subcommand: &str, package: &Path) -> Result<Command, Box<dyn Error>> {
    let flags = [
        "-Crelocation-model=pic",
        "-Clink-arg=-nostartfiles",
        "-Clink-arg=-nostdlib",
        "-Clink-arg=-static",
        "-Clink-arg=-no-pie",
        "-Clink-arg=-Wl,-z,norelro",
        &format!("-Clink-arg=-T{}", package.join("runtime.ld").display()),
        &format!("-Lnative={}", package.join("lib").display()),
    ];
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(package).args([subcommand, "--offline", "--target", TARGET]);
    // The outer cargo holds the lock on its own folders, and would be waited for forever.
    cargo.env("CARGO_TARGET_DIR", package.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", package.join("target"));
    // The outer build's flags could enable instructions or panics that a runtime must not use.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PROFILE_"))
    {
        cargo.env_remove(name);
    }
    Ok(cargo)
}

fn generate(package: &Path) -> Result<(), Box<dyn Error>> {
    let mut paths = String::new();
    for name in CRATES {
        let folder = env::var(format!("DEP_{}_FOLDER", name.to_uppercase().replace('-', "_")))?;
        println!("cargo::rerun-if-changed={folder}/src");
        println!("cargo::rerun-if-changed={folder}/Cargo.toml");
        paths += &format!("{name} = {{ path = {folder:?} }}\n");
    }
    fs::create_dir_all(package.join("src/bin"))?;
    // Once packaged, the crates name each other by version, which the patch turns back into paths.
    write(
        &package.join("Cargo.toml"),
        &format!("{MANIFEST}\n[dependencies]\n{paths}\n[patch.crates-io]\n{paths}"),
    )?;
    write(&package.join("runtime.ld"), LINKER_SCRIPT)?;
    for program in PROGRAMS {
        let library = format!("retake_{program}_runtime");
        let source = format!(
            "{PROGRAM_HEAD}retake_runtime::freestanding!({library}::start, {library}::fail);\n"
        );
        write(&package.join(format!("src/bin/{program}.rs")), &source)?;
    }
    fs::create_dir_all(package.join("lib"))?;
    for name in EMPTY_LIBRARIES {
        write(&package.join(format!("lib/lib{name}.a")), "!<arch>\n")?;
    }
    let here = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    if let Some(lock) =
        here.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists())
    {
        fs::write(package.join("Cargo.lock"), fs::read(lock)?)?;
    }
    Ok(())
}

/// Leaves a file alone if it is right, so that the nested build stays fresh.
fn write(path: &Path, contents: &str) -> std::io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == contents) {
        Ok(())
    } else {
        fs::write(path, contents)
    }
}
