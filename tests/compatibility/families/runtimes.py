"""Language runtimes, with their collectors, compilers, fault handlers and timers."""
import hashlib

from ..case import Case, batch
from ..packages import Package
from ..running import Run, Shell

GO = Package("golang-go", "go")
JDK = Package("default-jdk-headless", "javac")
ERLANG = Package("erlang-base", "erlc")
PHP_COMPILER = "-dopcache.enable_cli=1 -dopcache.file_update_protection=0 -dopcache.jit_buffer_size=32M"


def script(line: str, package: str, version: str, quick: bool = False) -> Case:
    name, *options, source = line.split()
    return Case(
        name,
        batch(name, *options, f"{{built}}/{source}"),
        [Package(package, name)],
        build=lambda shell: shell.copy(source),
        version=[name, version],
        quick=quick,
    )


def go(name: str, *options: str, quick: bool = False) -> Case:
    def build(shell: Shell) -> None:
        shell.copy("preempt.go")
        shell.call("go", "build", *options, "preempt.go")

    return Case(name, batch("{built}/preempt"), [GO], build, ["go", "version"], quick)


def java(name: str, *options: str) -> Case:
    def build(shell: Shell) -> None:
        shell.copy("Churn.java")
        shell.call("javac", "Churn.java")

    command = ["java", "-Xmx128m", *options, "-cp", "{built}", "Churn"]
    return Case(name, batch(*command), [JDK], build, ["java", "-version"])


def compile_java(run: Run) -> str:
    run.copy("Churn.java")
    run.start(["javac", "Churn.java"]).succeed()
    return hashlib.sha256((run.folder / "Churn.class").read_bytes()).hexdigest()


def build_erlang(shell: Shell) -> None:
    shell.copy("ring.erl")
    shell.call("erlc", "ring.erl")


CASES = [
    script("node workers.js", "nodejs", "--version"),
    go("go", quick=True),
    java("java-g1", "-XX:+UseG1GC"),
    java("java-parallel", "-XX:+UseParallelGC"),
    java("java-shenandoah", "-XX:+UseShenandoahGC"),
    # Its heap is one shared file, mapped three times.
    java("java-zgc", "-XX:+UseZGC"),
    Case("javac", compile_java, [JDK], version=["javac", "-version"]),
    Case(
        "erlang",
        batch("erl", "-noshell", "-pa", "{built}", "-s", "ring", "main"),
        [ERLANG],
        build_erlang,
        ["erl", "-noshell", "-eval", "io:put_chars(erlang:system_info(otp_release)), halt()."],
    ),
    script("perl threads.pl", "perl", "-V:version", quick=True),
    script("ruby fibers.rb", "ruby", "--version"),
    script("luajit traces.lua", "luajit", "-v"),
    script("sbcl --noinform --non-interactive --load conditions.lisp", "sbcl", "--version"),
    script(f"php {PHP_COMPILER} compiled.php", "php-cli", "--version"),
]
