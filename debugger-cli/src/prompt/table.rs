//! Every command, once. Parsing, help, completion and the manual's tables come from here.

use super::commands::{
    data, help, history, info, listing, memory, moving, points, races, settings, stack, why,
};
use super::interpreter::{Outcome, Prompt};
use retake_debugger::source::Command as Motion;
use retake_debugger::timeline::Direction::{Backward, Forward};
use retake_debugger::timeline::WatchKind;

#[derive(Clone, Copy)]
pub struct Command {
    /// Its name, and then the abbreviations that would be ambiguous or are no prefix of it.
    pub names: &'static [&'static str],
    /// The words in capitals say what to complete.
    pub usage: &'static str,
    pub summary: &'static str,
    pub run: fn(&mut Prompt, &str) -> Outcome,
    repeat: Repeat,
}

/// What Enter does after it.
#[derive(Clone, Copy)]
enum Repeat {
    Nothing,
    Same,
    /// The same with no arguments, which goes on.
    Onwards,
}

const fn command(
    names: &'static [&'static str],
    usage: &'static str,
    summary: &'static str,
    run: fn(&mut Prompt, &str) -> Outcome,
) -> Command {
    Command { names, usage, summary, run, repeat: Repeat::Nothing }
}

impl Command {
    const fn repeats(self) -> Self {
        Self { repeat: Repeat::Same, ..self }
    }

    const fn goes_on(self) -> Self {
        Self { repeat: Repeat::Onwards, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn repetition(&self, line: &str) -> Option<String> {
        match self.repeat {
            Repeat::Nothing => None,
            Repeat::Same => Some(line.into()),
            Repeat::Onwards if split(line).1 == "-" => Some(line.into()),
            Repeat::Onwards => Some(self.name().into()),
        }
    }
}

#[rustfmt::skip]
const MOVING: &[Command] = &[
    command(&["continue", "c", "cont", "fg"], "[N]", "Run until something stops the program, N times", |it, n| moving::counted(it, n, Motion::Continue, Forward)).repeats(),
    command(&["step", "s"], "[N]", "Go to the next line, into calls", |it, n| moving::counted(it, n, Motion::Step, Forward)).repeats(),
    command(&["next", "n"], "[N]", "Go to the next line, over calls", |it, n| moving::counted(it, n, Motion::Next, Forward)).repeats(),
    command(&["stepi", "si"], "[N]", "Run one instruction", |it, n| moving::counted(it, n, Motion::StepInstruction, Forward)).repeats(),
    command(&["nexti", "ni"], "[N]", "Run one instruction, or one whole call", |it, n| moving::counted(it, n, Motion::NextInstruction, Forward)).repeats(),
    command(&["finish", "fin"], "", "Run until the selected frame ends, and show its result", |it, rest| moving::finish(it, rest, Forward)).repeats(),
    command(&["until", "u"], "[LOCATION]", "Go to a later line, out of a loop, or to a location in this frame", |it, at| moving::until(it, at, Forward)).repeats(),
    command(&["advance"], "LOCATION", "Run to a location, or until this frame ends", |it, at| moving::advance(it, at, Forward)).repeats(),
    command(&["reverse-continue", "rc"], "[N]", "Run backwards until something stops the program", |it, n| moving::counted(it, n, Motion::Continue, Backward)).repeats(),
    command(&["reverse-step", "rs"], "[N]", "Go to the previous line, into calls", |it, n| moving::counted(it, n, Motion::Step, Backward)).repeats(),
    command(&["reverse-next", "rn"], "[N]", "Go to the previous line, over calls", |it, n| moving::counted(it, n, Motion::Next, Backward)).repeats(),
    command(&["reverse-stepi", "rsi"], "[N]", "Take back one instruction", |it, n| moving::counted(it, n, Motion::StepInstruction, Backward)).repeats(),
    command(&["reverse-nexti", "rni"], "[N]", "Take back one instruction, or one whole call", |it, n| moving::counted(it, n, Motion::NextInstruction, Backward)).repeats(),
    command(&["reverse-finish", "rf"], "", "Go back to the call of the selected frame", |it, rest| moving::finish(it, rest, Backward)).repeats(),
    command(&["reverse-until", "ru"], "[LOCATION]", "Go back to an earlier line, out of a loop, or to a location in this frame", |it, at| moving::until(it, at, Backward)).repeats(),
    command(&["reverse-advance"], "LOCATION", "Run back to a location, or to this frame's call", |it, at| moving::advance(it, at, Backward)).repeats(),
    command(&["run", "r"], "", "Continue from the start", moving::run),
    command(&["start"], "", "Go to the start of `main`", moving::start),
];

#[rustfmt::skip]
const RECORDING: &[Command] = &[
    command(&["when"], "", "Name this moment", history::when),
    command(&["goto"], "MOMENT|BOOKMARK|#N|start|end", "Go there, in any process", history::goto),
    command(&["bookmark"], "[NAME]", "Give this moment a name for `goto`", history::bookmark),
    command(&["undo"], "", "Take back the last motion", history::undo).repeats(),
    command(&["process"], "[PID]", "List the processes, or change to one", history::process),
    command(&["failures"], "[N]", "List the moments at which something failed, or go to one", history::failures),
    command(&["explain"], "", "Find the cause of this process's failure or hang, and name the lines at fault", history::explain),
    command(&["why"], "[-n N] [EXPR]", "List the lines that made a value, or that led to the failure or the line here", why::why),
    command(&["races"], "", "List this process's data races, first those that feed its failure", races::races),
    command(&["last-write"], "EXPR", "Go to just before the write that gave it its value, in whichever thread", history::last_write).repeats(),
    command(&["history"], "EXPR", "List every value that it has, with moment, thread and line", history::history),
    command(&["goto-output"], "[-n N] TEXT", "Go to the call that printed this text, the first or the Nth time", history::goto_output),
];

#[rustfmt::skip]
const STOPPING: &[Command] = &[
    command(&["break", "b", "br"], "[LOCATION] [thread N] [if EXPR]", "Stop at a function, at FILE:LINE or at *ADDRESS", |it, at| points::add_breakpoint(it, at, false)),
    command(&["tbreak"], "[LOCATION] [thread N] [if EXPR]", "The same, once", |it, at| points::add_breakpoint(it, at, true)),
    command(&["watch", "wa"], "[-l] EXPR [thread N] [if EXPR]", "Stop when its value changes; with -l, the memory that it names now", |it, what| points::add_watchpoint(it, what, WatchKind::Change)),
    command(&["rwatch"], "[-l] EXPR [thread N] [if EXPR]", "Stop when its memory is read", |it, what| points::add_watchpoint(it, what, WatchKind::Read)),
    command(&["awatch"], "[-l] EXPR [thread N] [if EXPR]", "Stop when its memory is read or written", |it, what| points::add_watchpoint(it, what, WatchKind::Access)),
    command(&["catch"], "throw|catch|panic", "Stop where a C++ exception is thrown or caught, or where Rust panics", points::catch),
    command(&["delete", "d"], "[N...]", "Delete these breakpoints and watchpoints, or all", points::delete),
    command(&["clear"], "[LOCATION]", "Delete the breakpoints at a location", points::clear),
    command(&["disable", "dis", "disa"], "[N...]", "Let them stop nothing for now", |it, numbers| points::enable(it, numbers, false)),
    command(&["enable"], "[N...]", "Let them stop again", |it, numbers| points::enable(it, numbers, true)),
    command(&["condition"], "N [EXPR]", "Set or remove a condition", points::condition),
    command(&["ignore"], "N COUNT", "Pass the next COUNT hits", points::ignore),
    command(&["handle"], "SIGNAL... stop|nostop", "Say whether these signals stop a motion", settings::handle),
];

#[rustfmt::skip]
const LOOKING: &[Command] = &[
    command(&["backtrace", "bt", "where"], "[full] [N|-N]", "List the frames, or the innermost or outermost N", stack::backtrace),
    command(&["frame", "f"], "[N | function LOCATION]", "Show or select a frame", stack::frame),
    command(&["up"], "[N]", "Select the caller", |it, n| stack::shift(it, n, 1)).repeats(),
    command(&["down", "do"], "[N]", "Select the callee", |it, n| stack::shift(it, n, -1)).repeats(),
    command(&["thread", "t"], "[N | apply all|N... COMMAND]", "Show or select a thread, or run a command in several", stack::thread),
    command(&["info", "i"], "TOPIC", "Show one of the topics that `help info` lists", info::show),
    command(&["print", "p", "inspect", "call"], "[/FMT] EXPR", "Show a value; FMT is one of x o t d u c a f s z, or r for raw", data::print),
    command(&["ptype"], "EXPR", "Show the definition of a type", |it, what| data::show_type(it, what, true)),
    command(&["whatis"], "EXPR", "Show the name of a type", |it, what| data::show_type(it, what, false)),
    command(&["display"], "[/FMT] [EXPR]", "Show a value at every stop", data::display),
    command(&["undisplay"], "[N...]", "Stop showing these, or all", data::undisplay),
    command(&["x"], "[/NFU] [EXPR]", "Show N units of memory; F is a format, s or i, and U is b, h, w or g", memory::examine).goes_on(),
    command(&["list", "l"], "[LOCATION | FIRST,LAST | -]", "Show source", listing::list).goes_on(),
    command(&["disassemble", "disas"], "[/rs] [EXPR | START,END | START,+LENGTH]", "Show machine code; /r adds its bytes, and /s its source", listing::disassemble),
];

#[rustfmt::skip]
const OTHER: &[Command] = &[
    command(&["set"], "SETTING VALUE | $NAME = EXPR", "Change one of the settings that `help set` lists, or a variable of your own", settings::set),
    command(&["source"], "FILE", "Run the commands in a file", |it, file| it.execute_file(file.as_ref())),
    command(&["echo"], "TEXT", "Print text, with \\n for a new line", settings::echo),
    command(&["help", "h"], "[COMMAND]", "List the commands, or explain one", help::show),
    command(&["quit", "q", "exit"], "[STATUS]", "End", settings::quit),
];

#[rustfmt::skip]
pub const TOPICS: &[Command] = &[
    command(&["threads"], "", "The threads that exist at this moment", info::threads),
    command(&["locals", "lo"], "", "The selected frame's variables", info::locals),
    command(&["args"], "", "Its arguments", info::arguments),
    command(&["registers", "r"], "[NAME...]", "Its registers", info::registers),
    command(&["frame", "f"], "", "Its addresses, and what the optimiser has done to it", info::frame),
    command(&["breakpoints", "b", "watchpoints"], "[N...]", "Breakpoints and watchpoints", points::list),
    command(&["display"], "", "What is shown at every stop", data::list_displays),
    command(&["bookmarks"], "", "The moments that have names", history::bookmarks),
    command(&["symbol"], "EXPR", "The symbol at an address", info::symbol),
    command(&["line"], "[LOCATION]", "The addresses of a line", info::line),
    command(&["sharedlibrary"], "", "The files whose code is mapped", info::libraries),
    command(&["inferiors"], "", "The processes, as `process` lists them", |it, _| history::process(it, "")),
];

#[rustfmt::skip]
pub const SETTINGS: &[Command] = &[
    command(&["search-limit"], "TICKS|unlimited", "How far back to look for tail calls, merged lines, `info locals` and `why`", settings::search_limit),
    command(&["disassembly-flavor"], "att|intel", "The syntax of machine code", settings::flavor),
    command(&["variable", "var"], "$NAME = EXPR", "A variable of your own; the program's cannot be changed", settings::variable),
    command(&["pagination", "confirm", "height", "width", "print", "breakpoint"], "VALUE", "Accepted for gdb's scripts, and ignored", |_, _| Ok(())),
];

pub const GROUPS: [(&str, &[Command]); 5] = [
    ("Moving", MOVING),
    ("What only a recording allows", RECORDING),
    ("Stopping", STOPPING),
    ("Looking", LOOKING),
    ("Other commands", OTHER),
];

pub fn commands() -> impl Iterator<Item = &'static Command> + Clone {
    GROUPS.iter().flat_map(|(_, commands)| *commands)
}

/// The command word, and its arguments.
pub fn split(line: &str) -> (&str, &str) {
    let line = line.trim();
    let end = line.find(|it: char| !(it.is_alphanumeric() || it == '-' || it == '_'));
    let end = end.filter(|end| *end > 0).or(line.find(char::is_whitespace)).unwrap_or(line.len());
    (&line[..end], line[end..].trim_start())
}

/// By name, or by a prefix that only one has. `kind` is what the error calls them.
pub fn find(
    among: impl Iterator<Item = &'static Command> + Clone,
    word: &str,
    kind: &str,
) -> Result<&'static Command, String> {
    let word = word.to_lowercase();
    let exact = among.clone().find(|it| it.names.contains(&&*word));
    let longer: Vec<_> =
        among.clone().filter(|it| it.names.iter().any(|name| name.starts_with(&word))).collect();
    // `reverse-ne` means `reverse-next`, and not `reverse-nexti`.
    let shortest =
        longer.iter().find(|one| longer.iter().all(|it| it.name().starts_with(one.name())));
    if let Some(command) = exact.or(shortest.copied()) {
        return Ok(command);
    } else if !longer.is_empty() {
        let names: Vec<_> = longer.iter().map(|it| it.name()).collect();
        return Err(format!("Ambiguous {kind} \"{word}\": {}.", names.join(", ")));
    }
    let word = crate::text::shortened(&word, 40);
    let names = among.flat_map(|it| it.names).filter(|name| name.len() > 2 || word.len() <= 3);
    let advice = crate::text::nearest(&word, names.copied());
    let advice = advice.map_or("Try \"help\".".into(), |name| format!("Did you mean \"{name}\"?"));
    Err(format!("Undefined {kind}: \"{word}\". {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name_of(line: &str) -> Result<&'static str, String> {
        find(commands(), split(line).0, "command").map(Command::name)
    }

    #[test]
    fn abbreviations_mean_what_they_do_in_gdb() {
        let lines = [
            "b f",
            "tb",
            "c",
            "disp/i $pc",
            "dis 1",
            "disas",
            "p/x 1",
            "p$pc",
            "x/4gx",
            "ste",
            "reverse-ne",
            "u",
            "unt",
            "fr",
            "del",
        ];
        let names = "break tbreak continue display disable disassemble print print x step reverse-next until until frame delete";
        assert_eq!(lines.map(|line| name_of(line).unwrap()).join(" "), names);
    }

    #[test]
    fn a_mistake_gets_the_nearest_command() {
        for (typed, meant) in [
            ("contineu", "continue"),
            ("bakctrace", "backtrace"),
            ("pirnt", "print"),
            ("lastwrite", "last-write"),
        ] {
            assert_eq!(
                name_of(typed),
                Err(format!("Undefined command: \"{typed}\". Did you mean \"{meant}\"?"))
            );
        }
        assert_eq!(name_of("un"), Err("Ambiguous command \"un\": until, undo, undisplay.".into()));
        assert_eq!(name_of("zzzzzz"), Err("Undefined command: \"zzzzzz\". Try \"help\".".into()));
    }

    #[test]
    fn the_manual_has_every_command_as_help_has_it() {
        let manual = include_str!("../../../docs/debugger.md");
        let prefixed =
            |prefix, commands: &'static [Command]| commands.iter().map(move |it| (prefix, it));
        let all = commands()
            .map(|it| ("", it))
            .chain(prefixed("info ", TOPICS))
            .chain(prefixed("set ", SETTINGS));
        let rows = all.map(|(prefix, it)| {
            let usage = format!("{prefix}{} {}", it.name(), it.usage.replace('|', "\\|"));
            let others: Vec<_> = it.names[1..].iter().map(|name| format!("`{name}`")).collect();
            format!("| `{}` | {} | {} |\n", usage.trim_end(), others.join(" "), it.summary)
        });
        let missing: String = rows.filter(|row| !manual.contains(row)).collect();
        assert!(missing.is_empty(), "docs/debugger.md lacks these rows:\n{missing}");
    }
}
