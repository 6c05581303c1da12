"""`cargo test` on published crates, a tokio server and a rayon job."""
import os
import re
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from ..case import Case, batch
from ..network import HOST, WRK, await_listener, fetch, free_port, load_with_requests
from ..running import SOURCES, Run, Shell, as_caller, hand_over, require

CONFIGURATION = """
[source.crates-io]
replace-with = "vendor"
[source.vendor]
directory = "{vendor}"
"""


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def set_up(shell: Shell) -> Path:
    """Returns a folder with the toolchain and the crates, where the unprivileged user can read them."""
    home = Path(shell.env["XDG_CACHE_HOME"]) / "rust"
    if not (home / "vendor").exists():
        sysroot = Path(as_caller("rustc", "--print", "sysroot"))
        for part in ("bin", "lib") if sysroot.parent != Path("/") else ():
            shutil.copytree(sysroot / part, home / part, copy_function=link_or_copy, dirs_exist_ok=True)
        manifest = SOURCES / "crate/Cargo.toml"
        as_caller("cargo", "vendor", "--locked", "--manifest-path", manifest, home / "vendor")
    (shell.folder / ".cargo").mkdir()
    hand_over(shell.folder / ".cargo")
    shell.write(".cargo/config.toml", CONFIGURATION.format(vendor=home / "vendor"))
    shell.env["PATH"] = f"{home / 'bin'}:{shell.env['PATH']}"
    return home


def unpack(crate: Path, shell: Shell) -> None:
    for path in crate.iterdir():
        (shutil.copytree if path.is_dir() else shutil.copy)(path, shell.folder / path.name)


def build_example(name: str, crate: str, profile: str) -> Callable[[Shell], None]:
    def build(shell: Shell) -> None:
        set_up(shell)
        unpack(SOURCES / "crate", shell)
        shell.call("cargo", "build", "--example", name, "--features", crate, "--profile", profile)

    return build


def cargo_test(crate: str, *arguments: str) -> Callable[[Run], str]:
    """The compilers and the linker are recorded too."""

    def drive(run: Run) -> str:
        unpack(set_up(run) / "vendor" / crate, run)
        (run.folder / "Cargo.lock").unlink(missing_ok=True)
        # Those for benchmarks and optional features are not vendored.
        manifest = (run.folder / "Cargo.toml").read_text()
        unneeded = r"^\[(dev-dependencies\.[\w-]+|dependencies\.serde)\]\n(.+\n)*"
        (run.folder / "Cargo.toml").write_text(re.sub(unneeded, "", manifest, flags=re.MULTILINE))
        cargo = run.start(["cargo", "test", *arguments])
        cargo.succeed()
        results = re.findall(r"^test result: ok\. \d+ passed; 0 failed", cargo.output(), re.MULTILINE)
        require(results, "no test ran")
        return "\n".join(results)

    return drive


def tokio(run: Run) -> str:
    port = free_port()
    run.write("page", "page\n" * 1000)
    server = run.start([run.built / "target/debug/examples/server", f"{HOST}:{port}"])
    await_listener(run, port)
    load_with_requests(run, port, "/page")
    answer = fetch(port, "/child").decode()
    os.kill(int(server.output()), signal.SIGTERM)
    server.succeed()
    return answer


RUSTC = ["rustc", "--version"]

CASES = [
    Case("cargo-semver", cargo_test("semver"), build=set_up, version=RUSTC),
    Case(
        "cargo-crossbeam",
        cargo_test("crossbeam-channel", "--test=mpsc", "--test=select"),
        build=set_up,
        version=RUSTC,
    ),
    Case("tokio", tokio, [WRK], build_example("server", "tokio", "dev"), RUSTC),
    Case(
        "rayon",
        batch("{built}/target/release/examples/job"),
        build=build_example("job", "rayon", "release"),
        version=RUSTC,
    ),
]
