//! The prompt and the full-screen view, in a real terminal.

use super::Subject;
use crate::harness::{Run, poll};

/// A tmux server of its own, with one window that runs a shell.
struct Terminal<'s>(&'s Subject);

impl<'s> Terminal<'s> {
    fn start(subject: &'s Subject, command: &str) -> Self {
        let terminal = Self(subject);
        terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "40", "sh"]);
        terminal.enter(&format!("{command}; echo status $?"));
        terminal
    }

    /// The socket's path is relative, as the sandbox's may be too long for one.
    fn tmux(&self, arguments: &[&str]) -> String {
        self.0
            .sandbox
            .command("tmux")
            .args(["-u", "-S", "./tmux"])
            .args(arguments)
            .run()
            .exits(0)
            .text()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn enter(&self, line: &str) {
        self.press(&["-l", &self.0.expand(line)]);
        self.press(&["Enter"]);
    }

    /// Waits until the screen has all of `present`, and none of `absent`.
    #[track_caller]
    fn expect(&self, present: &[&str], absent: &[&str]) -> String {
        let screen = || self.tmux(&["capture-pane", "-p"]);
        let is_right = |screen: &String| {
            present.iter().all(|it| screen.contains(&self.0.expand(it)))
                && !absent.iter().any(|it| screen.contains(it))
        };
        poll(|| Some(screen()).filter(is_right))
            .unwrap_or_else(|| panic!("no {present:?} without {absent:?}:\n{}", screen()))
    }

    /// Keys that come while a command runs could be echoed, or flushed by Ctrl-C.
    #[track_caller]
    fn expect_prompt_after(&self, words: &str) {
        let is_ready =
            |screen: &String| screen.contains(words) && screen.trim_end().ends_with("(replay)");
        let screen = || self.tmux(&["capture-pane", "-p"]);
        assert!(
            poll(|| Some(screen()).filter(is_ready)).is_some(),
            "no prompt after {words}:\n{}",
            screen()
        );
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.0.sandbox.command("tmux").args(["-S", "./tmux", "kill-server"]).output();
    }
}

#[test]
fn the_prompt_completes_repeats_and_remembers() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let terminal = Terminal::start(&subject, "replay ./trace");
    terminal.expect_prompt_after("This is its start");
    terminal.press(&["tbr", "Tab", " facto", "Tab", "Enter"]);
    terminal.expect_prompt_after("(replay) tbreak factorial\nTemporary breakpoint 1");
    terminal.enter("c");
    terminal.expect_prompt_after("if (n < 2)");
    terminal.enter("next");
    terminal.expect_prompt_after("RECURSE");
    terminal.enter("");
    terminal.expect_prompt_after("RETURNED");
    terminal.press(&["print smal", "Tab", "Enter"]);
    terminal.expect_prompt_after("$1 = 2");
    terminal.press(&["C-d"]);
    terminal.expect(&["status 0"], &[]);

    terminal.enter("clear; replay ./trace");
    terminal.expect(&["This is its start", "(replay)"], &["status"]);
    terminal.press(&["Up"]);
    terminal.expect(&["(replay) print smaller"], &[]);
}

#[test]
fn ctrl_c_ends_a_motion_and_not_the_debugger() {
    for (option, busy) in [("", "(replay) continue\n"), ("--tui", "Working")] {
        // A new tmux must not find the socket of one that is still ending.
        let subject = Subject::recorded("many_calls.c", "gcc -O2");
        // Ten million hits that each come to the debugger would take hours.
        let terminal = Terminal::start(
            &subject,
            &format!("replay ./trace {option} -ex 'break visit if index < -0.5'"),
        );
        terminal.expect(&["Breakpoint 1", "(replay)"], &["Working"]);
        terminal.enter("continue");
        terminal.expect(&[busy], &[]);
        let has_stopped = poll(|| {
            terminal.press(&["C-c"]);
            terminal.tmux(&["capture-pane", "-p"]).contains("Interrupted.").then_some(())
        });
        assert!(has_stopped.is_some());
        terminal.expect(&["Interrupted.", "(replay)"], &["Working"]);
        terminal.enter("print 6 * 7");
        terminal.expect(&["$1 = 42"], &[]);
    }
}

#[test]
fn the_panes_follow_the_program_in_both_directions() {
    let subject = Subject::recorded("walk.c", "gcc -O0");
    let terminal = Terminal::start(&subject, "replay ./trace --tui -ex 'break @LOOP' -ex continue");
    let current = format!("●▶  {}         total += chosen(i);", subject.line("LOOP"));
    terminal.expect(
        &["┌ walk.c ", &current, "#0  main at @LOOP", "│ total = 1 ", "*1 program", "◆"],
        &["Working"],
    );
    terminal.press(&["F6"]);
    terminal.expect(&["│*total = 11 ", "│ i = 0 "], &[&current, "Working"]);
    terminal.press(&["S-F6"]);
    terminal.expect(&["(replay) reverse-next", &current, "│*total = 1 "], &["Working"]);
    terminal.press(&["F2"]);
    terminal.expect(&["┌ main ", "●▶0x", "call"], &["Working"]);
    terminal.press(&["F2"]);
    terminal.expect(&[&current], &["Working"]);

    terminal.enter("goto end");
    terminal.expect(&["│walked 408 "], &["Working"]);
    terminal.press(&["und", "Tab"]);
    terminal.expect(&["undisplay  undo"], &[]);
    terminal.press(&["o", "Enter"]);
    terminal.expect(&[&current], &["walked 408", "Working"]);

    terminal.tmux(&["resize-window", "-x", "8", "-y", "3"]);
    terminal.tmux(&["resize-window", "-x", "100", "-y", "30"]);
    terminal.press(&["C-d"]);
    terminal.expect(&["status 0"], &["Locals"]);
}

#[test]
fn each_thread_has_a_lane() {
    let subject = Subject::recorded("corrupt.c", "gcc -O2 -pthread");
    let terminal =
        Terminal::start(&subject, "replay ./trace --tui -ex 'break set_name' -ex continue");
    let screen =
        terminal.expect(&["#0  set_name at ", "#1  rename_all", "*2 program"], &["Working"]);
    let lane = |label: &str| screen.lines().find(|line| line.starts_with(label)).unwrap();
    let column = |line: &str, mark: char| line.chars().skip(1).position(|it| it == mark);
    let (main, worker) = (lane("│ 1 program"), lane("│*2 program"));
    assert_eq!(column(main, '│'), column(worker, '◆'), "{screen}");
    assert!(
        main.contains("━")
            && main.contains("··")
            && worker.contains("     ")
            && worker.contains('━'),
        "{screen}"
    );
}
