"""Runtimes that Debian lacks, or has only old versions of. They come from conda-forge."""
import json
from pathlib import Path

from ..case import Case, batch
from ..running import Shell, as_caller, require

DOTNET = "{built}/conda/lib/dotnet/dotnet"
ASSEMBLIES = "Private.CoreLib Runtime Console Threading.Tasks.Parallel Collections.Concurrent"
ASSEMBLIES += " Diagnostics.Process ComponentModel.Primitives"


def install(shell: Shell, package: str) -> Path:
    """micromamba keeps what it has downloaded, so this is slow only once."""
    prefix = shell.folder / "conda"
    channel = ["--override-channels", "-c", "conda-forge"]
    as_caller("micromamba", "create", "-q", "-y", "-p", prefix, *channel, package)
    return prefix


def build_node(shell: Shell) -> None:
    install(shell, "nodejs")
    shell.copy("workers.js")


def build_go(shell: Shell) -> None:
    shell.copy("preempt.go")
    go = install(shell, "go-nocgo") / "bin/go"
    shell.call(go, "build", "preempt.go", env={"CGO_ENABLED": "0", "GOTOOLCHAIN": "local"})


def build_java(shell: Shell) -> None:
    shell.copy("Churn.java")
    shell.call(install(shell, "openjdk") / "bin/javac", "Churn.java")


def build_dotnet(shell: Shell) -> None:
    shell.copy("Tasks.cs")
    root = install(shell, "dotnet-sdk") / "lib/dotnet"
    [framework] = root.glob("shared/Microsoft.NETCore.App/*")
    compilers = list(root.glob("sdk/*/Roslyn/bincore/csc.dll"))
    require(compilers, "the SDK has no C# compiler")
    references = [f"-r:{framework}/System.{name}.dll" for name in ASSEMBLIES.split()]
    shell.call(root / "dotnet", compilers[0], "-optimize", "-out:Tasks.dll", *references, "Tasks.cs")
    options = {"framework": {"name": framework.parent.name, "version": framework.name}}
    shell.write("Tasks.runtimeconfig.json", json.dumps({"runtimeOptions": options}))


CASES = [
    Case(
        "recent-node",
        batch("{built}/conda/bin/node", "{built}/workers.js"),
        build=build_node,
        version=["conda/bin/node", "--version"],
    ),
    Case("recent-go", batch("{built}/preempt"), build=build_go, version=["conda/bin/go", "version"]),
    Case(
        "recent-java",
        batch("{built}/conda/bin/java", "-Xmx128m", "-XX:+UseG1GC", "-cp", "{built}", "Churn"),
        build=build_java,
        version=["conda/bin/java", "-version"],
    ),
    Case(
        "dotnet",
        batch(DOTNET, "{built}/Tasks.dll"),
        build=build_dotnet,
        version=["ls", "conda/lib/dotnet/shared/Microsoft.NETCore.App"],
    ),
]
