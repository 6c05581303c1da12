"""Installs the programs that cases need."""
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from glob import glob

# Only the system's folders: a version manager's shim would be recorded instead of its program.
PATH = "/usr/bin:/bin:/usr/sbin:/sbin:/usr/local/bin"


@dataclass(frozen=True)
class Package:
    name: str
    # A command, or the pattern of an absolute path, that shows it to be installed.
    provides: str

    def is_installed(self) -> bool:
        if self.provides.startswith("/"):
            return bool(glob(self.provides))
        return shutil.which(self.provides, path=PATH) is not None


def install(packages: Iterable[Package]) -> None:
    missing = sorted({package.name for package in packages if not package.is_installed()})
    if not missing:
        return
    remedy = f"as root, run: apt-get install {' '.join(missing)}"
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    if not all(shutil.which(tool) for tool in [*as_root, "apt-get"]):
        sys.exit(f"compatibility: packages are missing and cannot be installed; {remedy}")
    print(f"compatibility: installing {' '.join(missing)}", file=sys.stderr)
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    command = [*apt, "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"]
    if subprocess.call([*command, *missing], stdout=subprocess.DEVNULL) == 0:
        return
    # The lists of packages may be stale.
    subprocess.call([*apt, "update"])
    if subprocess.call([*command, *missing], stdout=subprocess.DEVNULL) != 0:
        sys.exit(f"compatibility: the installation failed; {remedy}")
