"""Each module here is a family of programs, and has a list called CASES."""
import importlib
import pkgutil

from ..case import Case


def load_families() -> dict[str, list[Case]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").CASES for name in names}
