//! Line tables, and the files that they name.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use gimli::{ColumnType, IncompleteLineProgram, LineInstruction};
use retake_trace_format::Range;

use super::{DebugInfo, Unit};
use crate::bytes::Reader;
use crate::text::{as_path, shown};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// Joined with the folder of the compilation.
    pub path: PathBuf,
    /// As gdb shows it.
    pub name: String,
    pub md5: Option<[u8; 16]>,
}

impl SourceFile {
    /// The path with each `..` resolved as if there were no symbolic links.
    pub fn plain_path(&self) -> PathBuf {
        plain(&self.path)
    }

    pub(crate) fn is_named(&self, name: &Path) -> bool {
        self.path.ends_with(name) || self.plain_path().ends_with(plain(name))
    }
}

fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = plain.pop(),
            _ => plain.push(component),
        }
    }
    plain
}

#[derive(Clone, Debug)]
pub struct Line {
    pub file: Rc<SourceFile>,
    /// 0 for code that belongs to no line.
    pub number: u32,
    pub column: u32,
}

impl Line {
    pub(crate) fn is_in_file_of(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.file, &other.file) || self.file.path == other.file.path
    }
}

/// Columns do not count.
impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number && self.is_in_file_of(other)
    }
}

impl Eq for Line {}

#[derive(Clone, Copy)]
pub struct LineRow {
    /// Empty unless it is the last row at its address.
    pub range: Range,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub view: u32,
    pub is_statement: bool,
    pub ends_prologue: bool,
}

pub struct LineTable {
    program: IncompleteLineProgram<Reader>,
    files: Vec<OnceCell<Option<Rc<SourceFile>>>>,
    /// By address, then view.
    rows: OnceCell<Vec<LineRow>>,
}

impl DebugInfo {
    /// A unit's table, with the unit that has it.
    fn line_table<'a>(&self, unit: &'a Unit) -> Option<(&'a Unit, &'a LineTable)> {
        let unit = unit.skeleton.as_deref().unwrap_or(unit);
        let read = || {
            let gimli::Unit { comp_dir, name, header, .. } = &unit.inner;
            let program = self.checked(unit.dwarf().debug_line.program(
                unit.line_offset?,
                header.address_size(),
                comp_dir.clone(),
                name.clone(),
            ))?;
            // Files count from 1 before DWARF 5.
            let files = vec![OnceCell::new(); program.header().file_names().len() + 1];
            Some(LineTable { program, files, rows: OnceCell::new() })
        };
        Some((unit, unit.lines.get_or_init(read).as_ref()?))
    }

    pub fn file(&self, unit: &Unit, index: u64) -> Option<Rc<SourceFile>> {
        let (unit, table) = self.line_table(unit)?;
        let read = || {
            let file = Rc::new(table.read_file(unit, index)?);
            let mut files = self.files.borrow_mut();
            files.insert(file.clone());
            files.get(&file).cloned()
        };
        table.files.get(index as usize)?.get_or_init(read).clone()
    }

    /// The files of a unit whose last component `is_wanted`, with their numbers.
    pub fn files(
        &self,
        unit: &Unit,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Vec<(u32, Rc<SourceFile>)> {
        let Some((unit, table)) = self.line_table(unit) else { return Vec::new() };
        let wanted = (0..table.files.len() as u64).filter_map(|index| {
            let entry = table.program.header().file(index)?;
            let name = unit.dwarf().attr_string(&unit.inner, entry.path_name()).ok()?;
            name.rsplit(|&byte| byte == b'/').next().filter(|last| is_wanted(last))?;
            Some((index as u32, self.file(unit, index)?))
        });
        wanted.collect()
    }

    pub fn files_named(&self, unit: &Unit, name: &Path) -> Vec<(u32, Rc<SourceFile>)> {
        let last = name.file_name().unwrap_or_default().as_bytes();
        let mut files = self.files(unit, |found| found == last);
        files.retain(|(_, file)| file.is_named(name));
        files
    }

    pub fn rows<'a>(&self, unit: &'a Unit) -> &'a [LineRow] {
        let Some((_, table)) = self.line_table(unit) else { return &[] };
        table.rows.get_or_init(|| {
            let mut sequences = Vec::new();
            self.checked(read_sequences(table.program.clone(), &mut sequences));
            sequences.retain(|rows| self.is_code(rows[0].range.start));
            sequences.sort_by_key(|rows| rows[0].range.start);
            let mut rows: Vec<LineRow> = Vec::new();
            for sequence in sequences {
                // Functions that the linker folded into one have a sequence each.
                if rows.last().is_none_or(|last| last.range.end() <= sequence[0].range.start) {
                    rows.extend(sequence);
                }
            }
            rows
        })
    }

    pub fn line(&self, unit: &Unit, row: &LineRow) -> Option<Line> {
        Some(Line { file: self.file(unit, row.file.into())?, number: row.line, column: row.column })
    }
}

impl LineTable {
    fn read_file(&self, unit: &Unit, index: u64) -> Option<SourceFile> {
        let header = self.program.header();
        let entry = header.file(index)?;
        let path_of =
            |text| Some(as_path(&unit.dwarf().attr_string(&unit.inner, text).ok()?).to_owned());
        let folder_at = |index| header.directory(index).and_then(path_of).unwrap_or_default();
        let mut name = path_of(entry.path_name())?;
        if entry.directory_index() != 0 {
            name = folder_at(entry.directory_index()).join(name);
        }
        let path: PathBuf = folder_at(0).join(&name).components().collect();
        // The main file goes by the name that the compiler was given.
        let given = unit.inner.name.as_deref().map(as_path);
        let given = given.filter(|given| folder_at(0).join(given) == path);
        let md5 = Some(*entry.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
        Some(SourceFile { name: shown(given.unwrap_or(&name)), path, md5 })
    }
}

/// Runs the program by its instructions, as they decide the view numbers. No sequence is empty.
fn read_sequences(
    mut program: IncompleteLineProgram<Reader>,
    sequences: &mut Vec<Vec<LineRow>>,
) -> gimli::Result<()> {
    let mut instructions = program.header().instructions();
    let mut state = gimli::LineRow::new(program.header());
    let mut rows: Vec<LineRow> = Vec::new();
    let mut view = 0u32;
    let mut sets_each_address = true;
    while let Some(instruction) = instructions.next_instruction(program.header())? {
        let before = state.address();
        let sets_address = matches!(instruction, LineInstruction::SetAddress(_));
        let keeps_view = matches!(instruction, LineInstruction::FixedAddPc(_));
        // Addresses can overflow in a sequence that was discarded, and the next is still good.
        let is_row = state.execute(instruction, &mut program).unwrap_or(false);
        let address = state.address();
        if sets_address || address != before && !keeps_view {
            view = 0;
        }
        sets_each_address &= sets_address || address == before;
        if !is_row {
            continue;
        }
        // Rows at the end of a function describe no instruction. A view that starts again at
        // the same address marks such an end, unless the assembler sets the address for each row.
        if state.end_sequence() || view == 0 && !sets_each_address {
            while rows.pop_if(|last| last.range.start >= address).is_some() {}
        }
        if let Some(last) = rows.last_mut() {
            last.range = Range::between(last.range.start, address);
        }
        if state.end_sequence() {
            sequences.extend(Some(std::mem::take(&mut rows)).filter(|rows| !rows.is_empty()));
            view = 0;
        } else {
            let narrow = |number: u64| u32::try_from(number).unwrap_or(0);
            rows.push(LineRow {
                range: Range::new(address, 0),
                file: narrow(state.file_index()),
                line: state.line().map_or(0, |line| narrow(line.get())),
                column: match state.column() {
                    ColumnType::Column(column) => narrow(column.get()),
                    ColumnType::LeftEdge => 0,
                },
                view,
                is_statement: state.is_stmt(),
                ends_prologue: state.prologue_end(),
            });
            view = view.saturating_add(1);
        }
        state.reset(program.header());
    }
    Ok(())
}
