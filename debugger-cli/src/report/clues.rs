//! Finds the failing lines that a program's output names. An interpreter's frames are not on the
//! machine's stack, and Go's tests fail without a call at which to stop.

use super::model::Location;
use regex::Regex;
use std::sync::LazyLock;

/// Each look may read a file.
const MAX_LOOKS: usize = 2000;

#[derive(Debug)]
pub struct Clue {
    pub location: Location,
    pub message: String,
    /// The words that name the line.
    pub mention: String,
}

/// Says whether a file and a line are the user's own.
pub type Locate<'a> = &'a dyn Fn(&str, u32) -> Option<Location>;

/// Each has the groups `file` and `line`, which `mention` spans.
static FORMS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r#"^[\s|]*(?<mention>File "(?<file>[^"]+)", line (?<line>[0-9]+))"#,
        r"^\s*(?<mention>(?<file>[^\s:][^:]*\.\w+):(?<line>[0-9]+))(?::[0-9]+)?(?::|$| \+0x)",
        r"^(?<mention>(?<file>[^\s:]+): (?:line )?(?<line>[0-9]+)): ",
        r"(?:at |\(|: )(?<mention>(?<file>[^\s:()]+\.\w+):(?<line>[0-9]+))",
    ]
    .map(|pattern| Regex::new(pattern).expect("it is a constant"))
});
const PYTHON: usize = 0;
const LEADING: usize = 1;

struct Search<'a> {
    locate: Locate<'a>,
    looks: std::cell::Cell<usize>,
}

/// In the order of the output. Only the most telling kind of clue that it has is used.
pub fn find(output: &str, locate: Locate) -> Vec<Clue> {
    let lines: Vec<_> = output.lines().collect();
    let search = Search { locate, looks: Default::default() };
    let kinds = [Search::pytest, Search::go, Search::traceback, Search::last_mention];
    let mut found = kinds.into_iter().map(|kind| kind(&search, &lines));
    found.find(|clues| !clues.is_empty()).unwrap_or_default()
}

/// The stretches that each begin with a line for which `is_start` holds.
fn blocks<'a>(
    lines: &'a [&'a str],
    is_start: impl Fn(&str) -> bool + Copy,
) -> impl Iterator<Item = &'a [&'a str]> {
    lines.chunk_by(move |_, next| !is_start(next)).filter(move |block| is_start(block[0]))
}

impl Search<'_> {
    /// Its message is the rest of the line.
    fn clue(&self, form: usize, text: &str) -> Option<Clue> {
        let found = FORMS[form].captures(text)?;
        if self.looks.replace(self.looks.get() + 1) >= MAX_LOOKS {
            return None;
        }
        let location = (self.locate)(&found["file"], found["line"].parse().ok()?)?;
        let message = text[found.get(0)?.end()..].trim_start_matches(':').trim().into();
        Some(Clue { location, message, mention: found["mention"].into() })
    }

    /// Each failed test has a heading, its frames outermost first, and its error after `E`.
    fn pytest(&self, lines: &[&str]) -> Vec<Clue> {
        let is_heading = |line: &str| {
            line.starts_with('_')
                && line.ends_with('_')
                && !line.trim_matches(['_', ' ']).is_empty()
        };
        let clue = |block: &[&str]| {
            let end = block.iter().position(|it| it.starts_with("---") || it.starts_with("==="));
            let block = &block[..end.unwrap_or(block.len())];
            let error = block.iter().find_map(|line| line.strip_prefix("E  "))?;
            let mut frames = block.iter().rev().filter(|line| !line.starts_with([' ', '>']));
            let clue = frames.find_map(|line| self.clue(LEADING, line))?;
            let test = block[0].trim_matches(['_', ' ']);
            Some(Clue { message: format!("{test}: {}", error.trim()), ..clue })
        };
        blocks(lines, is_heading).filter_map(clue).collect()
    }

    /// A test's messages follow its verdict, or with `-v` precede it. `t.Log` looks like `t.Error`,
    /// so the last one counts. A panic lists its frames innermost first.
    fn go(&self, lines: &[&str]) -> Vec<Clue> {
        let is_message =
            |line: &&&str| line.starts_with([' ', '\t']) && !line.trim_start().starts_with("--- ");
        let in_go = |line: &&str| line.contains(".go:").then(|| self.clue(LEADING, line)).flatten();
        let mut clues = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let (before, after) = (&lines[..index], &lines[index + 1..]);
            if let Some(verdict) = line.trim_start().strip_prefix("--- FAIL: ") {
                let following = &after[..after.iter().take_while(is_message).count()];
                let preceding =
                    &before[index - before.iter().rev().take_while(is_message).count()..];
                let is_verbose = (index - preceding.len())
                    .checked_sub(1)
                    .is_some_and(|start| lines[start].starts_with("=== "));
                let messages = if is_verbose { preceding } else { following };
                let test = verdict.split(' ').next().unwrap_or_default();
                let clue = messages.iter().rev().find_map(in_go);
                clues.extend(
                    clue.map(|it| Clue { message: format!("{test}: {}", it.message), ..it }),
                );
            } else if ["panic: ", "fatal error: ", "SIGQUIT: "]
                .iter()
                .any(|it| line.starts_with(it))
            {
                let clue = after.iter().filter(|it| it.starts_with('\t')).find_map(in_go);
                clues.extend(clue.map(|clue| Clue { message: (*line).into(), ..clue }));
                break;
            }
        }
        clues
    }

    /// The last one, since a program goes on from the others. `faulthandler` lists its frames the
    /// other way round, after the reason.
    fn traceback(&self, lines: &[&str]) -> Vec<Clue> {
        let is_start = |line: &str| line.contains("(most recent call ");
        let in_python = |line: &&str| self.clue(PYTHON, line);
        let clue = |block: &[&str]| {
            let length = block[1..].iter().take_while(|line| line.starts_with(' ')).count();
            let (frames, rest) = block[1..].split_at(length);
            let (clue, message) = match block[0].contains("call first") {
                true => {
                    let reason = lines.iter().rev().find_map(|line| {
                        line.get(line.find("Timeout (").or(line.find("Fatal Python error"))?..)
                    });
                    (frames.iter().find_map(in_python)?, reason)
                }
                false => (frames.iter().rev().find_map(in_python)?, rest.first().copied()),
            };
            Some(Clue { message: message.map_or("", |it| it.trim()).into(), ..clue })
        };
        let blocks: Vec<_> = blocks(lines, is_start).collect();
        blocks.into_iter().rev().find_map(clue).into_iter().collect()
    }

    /// Compilers, shells and most assertion libraries name a line in one of a few ways.
    fn last_mention(&self, lines: &[&str]) -> Vec<Clue> {
        const SEARCHED: usize = 40;
        let clue = |line: &&str| {
            let is_aside = ["warning", "note:"].iter().any(|it| line.to_lowercase().contains(it));
            let forms = (LEADING..FORMS.len()).filter(|_| !is_aside);
            forms.into_iter().find_map(|form| self.clue(form, line))
        };
        lines.iter().rev().take(SEARCHED).find_map(clue).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(output: &str) -> Vec<String> {
        let locate = |file: &str, line| {
            let location = Location { file: file.into(), line, in_checkout: true, source: None };
            (!file.starts_with("/usr")).then_some(location)
        };
        let words = |it: Clue| format!("{}:{} {}", it.location.file, it.location.line, it.message);
        find(output, &locate).into_iter().map(words).collect()
    }

    #[test]
    fn each_failed_pytest_gives_its_innermost_own_line() {
        let output = "___ test_a ___\n>  f()\nt.py:3: \n_ _ _ _\nE   KeyError: 1\nlib.py:9: in f\n\
            /usr/json.py:5: KeyError\n--- Captured stdout ---\nlog.py:1: hello\n\
            ___ test_b ___\nE   assert 1 == 2\nt.py:7: AssertionError\n=== warnings ===\nt.py:1: old";
        assert_eq!(found(output), ["lib.py:9 test_a: KeyError: 1", "t.py:7 test_b: assert 1 == 2"]);
    }

    #[test]
    fn go_is_read_with_and_without_its_verbose_option() {
        let plain = "--- FAIL: TestA (0.00s)\n    a_test.go:4: log\n    a_test.go:5: bad\n\
            --- FAIL: TestB (0.00s)\npanic: boom\n\ngoroutine 6:\n\t/usr/panic.go:8 +0x1\n\t/p/a.go:2 +0x1d";
        assert_eq!(found(plain), ["a_test.go:5 TestA: bad", "/p/a.go:2 panic: boom"]);
        let verbose = "=== RUN   TestA\n    a_test.go:4: fine\n--- PASS: TestA (0.00s)\n\
            === RUN   TestB\n    a_test.go:9: bad\n--- FAIL: TestB (0.00s)\nFAIL";
        assert_eq!(found(verbose), ["a_test.go:9 TestB: bad"]);
    }

    #[test]
    fn python_lists_its_frames_in_either_order() {
        let frames = "  File \"a.py\", line 1, in f\n  File \"b.py\", line 2, in g\n  File \"/usr/c.py\", line 3";
        let raised = format!("Traceback (most recent call last):\n{frames}\nValueError: x");
        assert_eq!(found(&raised), ["b.py:2 ValueError: x"]);
        let dumped = format!("Timeout (0:00:01)!\nThread 0x1 (most recent call first):\n{frames}");
        assert_eq!(found(&dumped), ["a.py:1 Timeout (0:00:01)!"]);
    }

    #[test]
    fn otherwise_the_last_line_that_is_named_counts() {
        assert_eq!(found("a.c:1:2: error: no\nb.c:3: warning: hm"), ["a.c:1 error: no"]);
        assert_eq!(found("./run: line 4: x: not found"), ["./run:4 x: not found"]);
        assert!(found("a.c:99999999999: huge\n12:30:01 done").is_empty());
    }
}
