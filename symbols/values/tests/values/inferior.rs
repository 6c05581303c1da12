//! A fixture that runs under gdb, as a `Target`.

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, elf};
use retake_symbols::{Frame, Loaded, Memory, Module, Program};
use retake_trace_format::{Range, Registers};
use retake_values::{Context, Style, Target, Value, Variable};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const END: &str = "end of answer";
const GENERAL: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

pub struct Inferior {
    gdb: Child,
    answers: BufReader<PipeReader>,
    source: PathBuf,
    memory: Option<File>,
    variables: HashMap<String, Value>,
    pub executable: PathBuf,
    pub program: Program,
    pub frame: Frame,
    pub entry_frame: Option<Frame>,
    /// What `recover` answers, and what it was asked.
    pub earlier: Option<Value>,
    pub asked: Vec<(Variable, Vec<Range>)>,
    /// Words that `read` reports instead of the program's.
    pub overwritten: HashMap<u64, u64>,
    _folder: TempDir,
}

impl Inferior {
    /// `build` is a compiler and its arguments. The first fixture among them has the markers.
    pub fn start(build: &str) -> Self {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let folder = TempDir::new().unwrap();
        let executable = folder.path().join("fixture");
        let words: Vec<_> = build.split(' ').collect();
        let mut compiler = Command::new(words[0]);
        compiler.current_dir(&fixtures).arg("-g").args(&words[1..]).arg("-o").arg(&executable);
        assert!(compiler.status().unwrap().success(), "{build}");
        let (reader, writer) = std::io::pipe().unwrap();
        let mut gdb = Command::new("gdb");
        gdb.args(["-q", "-nx", "-iex", "set auto-load off", "-ex", "set prompt"]).arg(&executable);
        gdb.env("LC_ALL", "C.UTF-8").env_remove("DEBUGINFOD_URLS");
        let gdb = gdb
            .stdin(Stdio::piped())
            .stderr(writer.try_clone().unwrap())
            .stdout(writer)
            .spawn()
            .unwrap();
        let mut inferior = Self {
            gdb,
            answers: BufReader::new(reader),
            source: words
                .iter()
                .map(|word| fixtures.join(word))
                .find(|path| path.is_file())
                .unwrap(),
            memory: None,
            variables: HashMap::new(),
            executable,
            program: Program::default(),
            frame: Frame::default(),
            entry_frame: None,
            earlier: None,
            asked: Vec::new(),
            overwritten: HashMap::new(),
            _folder: folder,
        };
        for command in ["set width 0", "set height 0", "set confirm off", "tbreak main", "run"] {
            inferior.ask(command);
        }
        inferior.attach();
        inferior
    }

    pub fn at(build: &str, marker: &str) -> Self {
        let mut inferior = Self::start(build);
        inferior.run_to_marker(marker);
        inferior
    }

    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.gdb.stdin.as_ref().unwrap(), "{command}\necho \\n{END}\\n").unwrap();
        let lines = (&mut self.answers).lines().map(Result::unwrap).take_while(|line| line != END);
        lines.collect::<Vec<_>>().join("\n").trim().into()
    }

    fn attach(&mut self) {
        let process = self.ask("info proc");
        let folder = Path::new("/proc").join(process.split_whitespace().nth(1).unwrap());
        self.memory = Some(File::open(folder.join("mem")).unwrap());
        for line in fs::read_to_string(folder.join("maps")).unwrap().lines() {
            if let [range, _, "00000000", _, _, path] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && let Ok(file) = File::open(path)
                && let Ok(module) = Module::open(file, path.as_ref(), &Default::default())
            {
                let bias = u64::from_str_radix(range.split('-').next().unwrap(), 16).unwrap();
                self.program.modules.push(Loaded { module, bias });
            }
        }
    }

    pub fn line_of(&self, marker: &str) -> u32 {
        let text = fs::read_to_string(&self.source).unwrap();
        text.lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() as u32 + 1
    }

    pub fn run_to_marker(&mut self, marker: &str) {
        let name = self.source.file_name().unwrap().to_str().unwrap();
        self.run_to(&format!("{name}:{}", self.line_of(marker)));
    }

    pub fn run_to(&mut self, place: &str) {
        self.ask(&format!("tbreak {place}"));
        let answer = self.advance("continue");
        assert!(answer.contains("Temporary breakpoint"), "{place}: {answer}");
    }

    pub fn advance(&mut self, command: &str) -> String {
        let answer = self.ask(command);
        self.frame = self.innermost();
        answer
    }

    fn innermost(&mut self) -> Frame {
        let table = self.ask("maint print raw-registers");
        let raw = |name: &str| {
            let row = table.lines().find(|row| row.split_whitespace().next() == Some(name));
            u128::from_str_radix(
                row.and_then(|row| row.rsplit("0x").next()).expect(name).trim(),
                16,
            )
            .expect(name)
        };
        let [pc, flags, fs_base] = ["rip", "eflags", "fs_base"].map(|name| raw(name) as u64);
        let registers =
            Registers { gpr: GENERAL.map(|name| raw(name) as u64), pc, flags, fs_base, gs_base: 0 };
        let vectors = (0..8)
            .map(|index| format!("st{index}"))
            .chain((0..16).map(|index| format!("xmm{index}")));
        let image: Vec<u8> =
            [0; 32].into_iter().chain(vectors.flat_map(|name| raw(&name).to_le_bytes())).collect();
        self.program.clone().innermost_frame(&registers, Some(image.into()), self)
    }

    /// Selects the caller, here and in gdb.
    pub fn up(&mut self) {
        self.ask("up");
        self.frame = self.program.clone().caller(&self.frame.clone(), self).unwrap().unwrap();
    }

    pub fn with<T>(&mut self, look: impl FnOnce(&mut Context) -> T) -> T {
        let (program, frame) = (self.program.clone(), self.frame.clone());
        let scopes = program.scopes_at(frame.lookup_pc());
        look(&mut Context { program: &program, frame: &frame, scopes: &scopes, target: self })
    }

    /// Carries out `whatis E`, `ptype E`, `/F E`, or a plain expression, as `print` would.
    pub fn show(&mut self, command: &str) -> String {
        let shown = self.with(|context| match command.split_once(' ') {
            Some((verb @ ("whatis" | "ptype"), text)) => context.type_of(text, verb == "ptype"),
            split => {
                let format = command.strip_prefix('/').and_then(|rest| rest.chars().next());
                let value = context.evaluate(
                    split.filter(|_| format.is_some()).map_or(command, |(_, text)| text),
                )?;
                context.check(&value)?;
                Ok(context.render(&value, Style { format, ..Style::default() }))
            }
        });
        shown.unwrap_or_else(|error| error.0)
    }

    pub fn gdb_shows(&mut self, command: &str) -> String {
        let is_about_type = command.starts_with("whatis ") || command.starts_with("ptype ");
        let verb = if is_about_type {
            ""
        } else if command.starts_with('/') {
            "print"
        } else {
            "print -- "
        };
        let answer = self.ask(&format!("{verb}{command}"));
        match answer.split_once(" = ") {
            Some((_, value)) if is_about_type || answer.starts_with('$') => value.into(),
            _ => answer,
        }
    }

    /// Each line is a command and, after ` => `, what it shows, where `…` stands for any text.
    /// Without that, it has to show what gdb does.
    #[track_caller]
    pub fn check(&mut self, label: &str, table: &str) {
        let mut wrong = Vec::new();
        for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, expected) = match line.split_once(" => ") {
                Some((command, expected)) => (command, expected.into()),
                None => (line, self.gdb_shows(line)),
            };
            let shown = self.show(command);
            if !matches(&shown, &expected) {
                wrong.push(format!("{command}\n     shown: {shown}\n  expected: {expected}"));
            }
        }
        assert!(wrong.is_empty(), "{label}:\n{}", wrong.join("\n"));
    }

    /// Runs to the end of the next call of a function, and shows its result.
    pub fn result_of(&mut self, function: &str) -> Option<String> {
        self.run_to(function);
        let scope = self.program.scopes_at(self.frame.pc).remove(0);
        let caller = self.program.clone().caller(&self.frame.clone(), self).unwrap().unwrap();
        self.run_to(&format!("*{}", caller.pc));
        self.with(|context| {
            context.returned(&scope).map(|value| context.render(&value, Style::default()))
        })
    }
}

fn matches(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else { return text == pattern };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).filter_map(|skipped| text.get(skipped..)).any(|tail| matches(tail, rest))
}

impl Drop for Inferior {
    fn drop(&mut self) {
        // At the end of its input gdb ends the fixture, and then itself.
        drop(self.gdb.stdin.take());
        let _ = self.gdb.wait();
    }
}

impl Memory for Inferior {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let count = self.memory.as_ref().unwrap().read_at(buffer, address).unwrap_or(0);
        for (start, word) in &self.overwritten {
            for (place, byte) in (*start..).zip(word.to_le_bytes()) {
                if let Some(read) = buffer.get_mut(place.wrapping_sub(address) as usize) {
                    *read = byte;
                }
            }
        }
        count
    }
}

impl Target for Inferior {
    /// The executable's block ends at the thread pointer.
    fn thread_local_base(&mut self, _bias: u64) -> Option<u64> {
        let bytes = fs::read(&self.executable).unwrap();
        let file = ElfFile64::<LittleEndian>::parse(&*bytes).ok()?;
        let block = file
            .elf_program_headers()
            .iter()
            .find(|header| header.p_type(LittleEndian) == elf::PT_TLS)?;
        Some(
            self.frame.fs_base
                - block.p_memsz(LittleEndian).next_multiple_of(block.p_align(LittleEndian)),
        )
    }

    fn entry_frame(&mut self) -> Option<Frame> {
        self.entry_frame.clone()
    }

    fn recover(&mut self, variable: &Variable, ranges: &[Range]) -> Option<Value> {
        self.asked.push((variable.clone(), ranges.into()));
        self.earlier.clone()
    }

    fn convenience(&mut self, name: &str) -> Option<Value> {
        self.variables.get(name).cloned()
    }

    fn set_convenience(&mut self, name: &str, value: Value) {
        self.variables.insert(name.into(), value);
    }

    /// Sets the call up by hand, to return to the current instruction, and then undoes it.
    fn call(&mut self, function: u64, integers: &[u64], floats: &[u128]) -> Result<Frame, String> {
        let before = self.innermost();
        let stack = (before.gpr[4].unwrap() - 4096) / 16 * 16 - 8;
        let names = ["rdi", "rsi", "rdx", "rcx", "r8", "r9"];
        let mut settings = vec![
            format!("*(long *){stack} = $pc"),
            format!("$rsp = {stack}"),
            format!("$rax = {}", floats.len()),
        ];
        settings
            .extend(names.iter().zip(integers).map(|(name, word)| format!("${name} = {word:#x}")));
        settings.extend(
            floats
                .iter()
                .enumerate()
                .map(|(index, bits)| format!("$xmm{index}.v2_int64[0] = {bits:#x}")),
        );
        settings.extend(
            integers
                .iter()
                .skip(6)
                .zip(1..)
                .map(|(word, slot)| format!("((long *){stack})[{slot}] = {word:#x}")),
        );
        self.ask("set language c");
        self.ask(&format!("set var {}, $pc = {function}", settings.join(", ")));
        self.ask(&format!("tbreak *{}\ncontinue", before.pc));
        let after = self.innermost();
        let restored = GENERAL
            .iter()
            .zip(before.gpr)
            .map(|(name, word)| format!("${name} = {:#x}", word.unwrap()));
        self.ask(&format!(
            "set var {}\nset language auto",
            restored.collect::<Vec<_>>().join(", ")
        ));
        Ok(after)
    }

    fn allocate(&mut self, bytes: &[u8]) -> Result<u64, String> {
        let address = self.frame.gpr[4].unwrap() - 2048;
        for (place, byte) in (address..).zip(bytes) {
            self.ask(&format!("set var *(char *){place} = {byte}"));
        }
        Ok(address)
    }
}
