//! Building and opening the programs in `tests/programs`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use retake_symbols::{Loaded, Module, Program, Site, SourceMap};
use tempfile::TempDir;

/// Static tests load programs here, to catch any mix-up of file and run-time addresses.
pub const BIAS: u64 = 0x5000_0000;

pub struct Fixture {
    pub folder: TempDir,
    pub source: &'static str,
    /// How it was built.
    pub command: String,
}

impl Fixture {
    /// Compiles `source` to `program`, in a folder of its own.
    pub fn build(source: &'static str, compiler: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
        fs::copy(programs.join(source), folder.path().join(source)).unwrap();
        let fixture = Self { folder, source, command: compiler.to_owned() };
        fixture.run(&format!("{compiler} {source} -o program"));
        fixture
    }

    /// Runs a shell command in the folder, and returns its output.
    pub fn run(&self, command: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", command]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn open(&self) -> Program {
        self.open_with(SourceMap::default())
    }

    pub fn open_with(&self, map: SourceMap) -> Program {
        Program { modules: vec![load(&self.path("program"), BIAS, map)] }
    }

    /// The number of the line that ends in `// marker`.
    pub fn line(&self, marker: &str) -> u32 {
        let text = fs::read_to_string(self.path(self.source)).unwrap();
        let index = text.lines().position(|line| line.ends_with(&format!("// {marker}")));
        index.unwrap_or_else(|| panic!("no line is marked {marker}")) as u32 + 1
    }

    /// The sites of `:marker`, or of a function.
    pub fn sites(&self, program: &Program, place: &str) -> Vec<Site> {
        match place.strip_prefix(':').filter(|rest| !rest.starts_with(':')) {
            Some(marker) => program.sites_of_line(self.source, self.line(marker)),
            None => program.sites_of_function(place),
        }
    }
}

pub fn load(path: &Path, bias: u64, map: SourceMap) -> Loaded {
    Loaded { module: Module::open(File::open(path).unwrap(), path, &Rc::new(map)).unwrap(), bias }
}

pub fn warnings(program: &Program) -> Vec<String> {
    program.modules[0].module.take_warnings()
}

/// Runs one test again in a process of its own, as variables cannot be set while others run.
pub fn run_again(test: &str, variables: &[(&str, &OsStr)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test]).envs(variables.iter().copied()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("1 passed"), "{said}");
}
