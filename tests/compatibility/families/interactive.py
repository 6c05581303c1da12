"""Programs on a pseudo-terminal, with job control and changes of the window's size."""
import shlex
from contextlib import closing

from ..case import Case
from ..packages import Package
from ..running import Run, Shell
from ..terminal import Terminal

PROMPT = "ready> "
INTERRUPT, SUSPEND = "\x03", "\x1a"

VIM = Package("vim", "vim")
LESS = Package("less", "less")
GIT = Package("git", "git")

ENDLESS_VIM_SCRIPT = """
try
    let &statusline = 222 * 222 | redraw
    while 1 | endwhile
catch /Interrupt/
    let &statusline = 333 * 333
endtry
"""

HISTORY = """
set -e
git init -q -b main .
for round in 1 2 3 4 5 6; do
    for file in $(seq 40); do seq "$file" "$round" 2000 >"file$file"; done
    git add 'file*'
    git commit -q -m "Round $round"
done
"""
AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Tester"), ("EMAIL", "tester@localhost"), ("DATE", "2020-01-01T00:00Z"))
}


def open_bash(run: Run) -> closing[Terminal]:
    return closing(Terminal(run, ["bash", "--norc", "-i"], {"PS1": PROMPT, **AUTHOR}))


def bash(run: Run) -> str:
    with open_bash(run) as terminal:
        terminal.expect(PROMPT)
        terminal.type("ech\t$((6 * 7))\n", "42", PROMPT)
        terminal.type("sh -c 'echo $((50 + 5)); exec cat' | tr a-z A-Z >shouted &\n", PROMPT)
        terminal.type("wait; jobs\n", "Stopped", PROMPT)
        terminal.type("fg\n", "shouted")
        terminal.type("quiet words\n\x04", PROMPT)
        terminal.type("sh -c 'echo $((60 + 6)); while :; do :; done'\n", "66")
        terminal.type(SUSPEND, "Stopped", PROMPT)
        terminal.type("bg; jobs\n", "Running", PROMPT)
        terminal.type("kill %%; wait $!; echo status $?\n", "status 143", PROMPT)
        terminal.type("perl -le 'print 70 + 7; sleep 100'\n", "77")
        terminal.type(INTERRUPT, PROMPT)
        terminal.type("echo status $?\n", "status 130", PROMPT)
        terminal.resize(30, 100)
        terminal.type("stty size; echo $COLUMNS wide $RANDOM\n", "30 100", "100 wide", PROMPT)
        terminal.type("read -t 0.05; echo status $?; diff <(seq 3) <(seq 4)\n", "status 142", "> 4", PROMPT)
        terminal.type("\x126 * 7\r", "42", PROMPT)
        status = terminal.finish("exit 7\n")
    return f"{status} {(run.folder / 'shouted').read_text()}"


def vim(run: Run, launcher: str = "") -> str:
    text = run.write("text.c", "".join(f"int line{n} = {n};\n" for n in range(2000)))
    run.write("endless.vim", ENDLESS_VIM_SCRIPT)
    with open_bash(run) as terminal:
        terminal.expect(PROMPT)
        terminal.type(f"{launcher} vim --clean text.c\n", "line22")
        terminal.type(":%s/int/long/\r", "2000 substitutions")
        terminal.type("ggOtyped\x1b:2,$!sort -r\r", "2000 lines filtered")
        terminal.type(":autocmd VimResized * let &statusline = &lines * &columns\r")
        terminal.type(":set laststatus=2 | echo 99 * 99\r", "9801")
        terminal.resize(40, 120)
        terminal.expect("4800")
        terminal.type(SUSPEND, "Stopped", PROMPT)
        terminal.resize(30, 90)
        terminal.type("fg\n", "2700")
        terminal.type(":call timer_start(20, {_ -> execute('echo 111 * 111', '')})\r", "12321")
        terminal.type(":source endless.vim\r", "49284")
        terminal.type(INTERRUPT, "110889")
        terminal.type(":wq\r", PROMPT)
        status = terminal.finish("exit\n")
    return f"{status} {text.read_text()}"


def vim_as_a_job(run: Run) -> str:
    """The shell is outside the recording, so it stops and continues `record` itself."""
    launcher, run.recorder = shlex.join(map(str, run.recorder)), []
    result = vim(run, launcher)
    run.landmarks = [text for text in run.landmarks if text not in (PROMPT.encode(), b"Stopped")]
    return result


def nano(run: Run) -> str:
    text = run.write("text", "".join(f"line{n}\n" for n in range(100)))
    with closing(Terminal(run, ["nano", "--ignorercfiles", "text"])) as terminal:
        terminal.expect("line19")
        terminal.resize(50, 100)
        terminal.expect("line40")
        terminal.type("\x0b\x0btyped\r\x13", "Wrote 99 lines")
        status = terminal.finish("\x18")
    return f"{status} {text.read_text()}"


def less(run: Run) -> str:
    text = run.write("text", "".join(f"line{n}\n" for n in range(5000)))
    with closing(Terminal(run, ["less", "text"])) as terminal:
        terminal.expect("line22")
        terminal.resize(50, 100)
        terminal.expect("line48")
        terminal.type("/line3000\r", "line3040")
        terminal.type("F", "Waiting for data")
        with text.open("a") as growing:
            growing.write("appended\n")
        terminal.expect("appended")
        terminal.await_idleness()
        terminal.type(INTERRUPT, "(END)")
        return str(terminal.finish("q"))


def make_history(shell: Shell) -> None:
    shell.call("sh", "-c", HISTORY, env=AUTHOR)


def git(run: Run) -> str:
    with open_bash(run) as terminal:

        def enter(command: str) -> None:
            terminal.type(f"{command}; echo status $?\n", "status 0", PROMPT)

        terminal.expect(PROMPT)
        enter(f"git clone file://{run.built} clone && cd clone")
        enter("git checkout -b side HEAD~2 && echo new >new && git add new && git commit -m New")
        enter("git rebase main && git -c pack.threads=4 gc --aggressive && git fsck")
        enter("git grep --threads 4 -c 1999 | wc -l && git blame file7 | tail -1")
        terminal.type("echo more >>file1; git add -p\n", "Stage this hunk")
        terminal.type("y\n", PROMPT)
        terminal.type("GIT_EDITOR='vim --clean' git commit\n", "Please enter")
        terminal.type("iMore\x1b:wq\r", "1 file changed", PROMPT)
        terminal.type("git log -p\n", "more")
        terminal.await_idleness()
        terminal.type(SUSPEND, "Stopped", PROMPT)
        terminal.await_idleness()
        terminal.type("fg\n", "more")
        terminal.type("q", PROMPT)
        status = terminal.finish("exit 0\n")
    return f"{status} {run.call('git', '-C', 'clone', 'log', '--format=%H %s')}"


CASES = [
    Case("bash", bash, version=["bash", "--version"], quick=True),
    Case("vim", vim, [VIM], version=["vim", "--version"]),
    Case("vim-as-a-job", vim_as_a_job, [VIM], version=["vim", "--version"]),
    Case("nano", nano, [Package("nano", "nano")], version=["nano", "--version"]),
    Case("less", less, [LESS], version=["less", "--version"]),
    Case("git", git, [GIT, LESS, VIM], make_history, ["git", "--version"]),
]
