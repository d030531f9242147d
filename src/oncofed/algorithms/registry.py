"""Finds a method by its name: a shipped one, an installed entry point, or module:Class."""

import ast
import hashlib
import inspect
import re
import sys
import textwrap
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from oncofed.algorithms.contract import Method
from oncofed.base.events import log
from oncofed.base.settings import lower_case
from oncofed.base.wording import did_you_mean

ENTRY_POINTS = "oncofed.methods"
# Each one's file in this folder, and its class.
_SHIPPED = {
    "fedavg": "fedavg:FedAvg",
    "fedprox": "fedprox:FedProx",
    "fednova": "fednova:FedNova",
    "feddyn": "feddyn:FedDyn",
    "scaffold": "scaffold:Scaffold",
    "fedavgm": "fedavgm:FedAvgM",
    "fedadam": "fedadam:FedAdam",
    "fedyogi": "fedadam:FedYogi",
    "median": "median:Median",
    "fednova-printed": "printed:PrintedFedNova",
    "feddyn-printed": "printed:PrintedFedDyn",
    "scaffold-printed": "printed:PrintedScaffold",
}
SHIPPED: dict[str, type[Method]] = {
    name: resolve_name(f"oncofed.algorithms.{place}") for name, place in _SHIPPED.items()
}
_USER_CODE: dict[str, str] = {}  # of each user's method that was found, with its name


class MethodName(str):
    """A method's name, which brings its class along: to a worker process, for one."""

    implementation: type[Method]
    code: str | None  # a digest, unless the method is shipped

    @property
    def options(self) -> list[str]:
        return options_of(self.implementation)


def options_of(method: type[Method]) -> list[str]:
    """Lists the fields with a default. One without is a run's setting that the method reads."""
    return [name for name, field in method.model_fields.items() if not field.is_required()]


def names_a_module(name: str) -> bool:
    return ":" in name


def spelt(name: str) -> str:
    """Lowers a name's case, unless it is module:Class."""
    return name.strip() if names_a_module(name) else lower_case(name)


def find_method(method: Any) -> MethodName:
    """Finds a method by name or class. It imports what it is asked to, and raises ValueError."""
    if isinstance(method, MethodName):
        return method
    if isinstance(method, type):
        name, cls = MethodName(f"{method.__module__}:{method.__qualname__}"), method
    elif isinstance(method, str):
        name = MethodName(spelt(method))
        cls = _imported(name) if names_a_module(method) else SHIPPED.get(name) or _installed(name)
    else:
        raise ValueError("give a method's name or its class, and its options as settings")
    if not (isinstance(cls, type) and issubclass(cls, Method)):
        raise ValueError(f"{name} is not a subclass of oncofed.methods.Method. Make it one")
    _warn_if_it_changes_nothing(cls)
    name.implementation, name.code = cls, None if name in SHIPPED else _code_digest(cls)
    if name not in SHIPPED:
        _USER_CODE[cls.__module__] = name
    return name


def describe_method_error(error: BaseException) -> str | None:
    """Describes an exception that was raised within a user's method, by the line that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    inside = [
        (frame, line) for frame, line in frames if frame.f_globals.get("__name__") in _USER_CODE
    ]
    if not inside:
        return None
    frame, line = inside[-1]
    cause = str(error).partition("\n")[0].rstrip(".")
    return (
        f"The method {_USER_CODE[frame.f_globals['__name__']]} failed in {frame.f_code.co_name}, "
        f"at line {line} of {frame.f_code.co_filename} ({type(error).__name__}: {cause}). Mend "
        "it; `oncofed.testing.check_method` shows the whole traceback."
    )


@cache
def _warn_if_it_changes_nothing(method: type[Method]) -> None:
    """Warns if no step is overridden: a misnamed one would leave FedAvg running in its place."""
    steps, defined = (
        [name for name, value in vars(kind).items() if inspect.isfunction(value) and name[0] != "_"]
        for kind in (Method, method)
    )
    if defined and all(getattr(method, step) is getattr(Method, step) for step in steps):
        log.warning(
            f"{method.__name__} overrides none of the steps ({', '.join(steps)}), so it trains as "
            f"FedAvg. If `{defined[0]}` is meant as one, rename it."
        )


def _installed(name: str) -> Any:
    from importlib.metadata import entry_points  # slow to import, and seldom needed

    points = entry_points(group=ENTRY_POINTS)
    places = sorted({point.value for point in points if point.name.lower() == name})
    if len(places) > 1:
        raise ValueError(f"{' and '.join(places)} are both installed under it. Name one of those")
    if not places:
        known = [*SHIPPED, *sorted(points.names)]
        hint = did_you_mean(name, known)
        raise ValueError(f"choose from {', '.join(known)}, or give your own as module:Class.{hint}")
    return _loaded(places[0])


def _imported(name: str) -> Any:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) or ".py:" in name:
        raise ValueError("give it as module:Class, such as my_method:MyMethod for my_method.py")
    package, here = re.split("[.:]", name)[0], str(Path.cwd())
    # The `oncofed` command, unlike `python`, does not look in the current folder by itself.
    if package not in sys.modules and not find_spec(package) and here not in sys.path:
        sys.path.append(here)
    return _loaded(name)


def _loaded(place: str) -> Any:
    module, _, attribute = place.partition(":")
    try:
        import_module(module)
    except Exception as error:  # whatever the user's code raises
        cure = "Mend it"
        if isinstance(error, ModuleNotFoundError):
            cure = "Install that, or run the command in the folder that holds it"
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"{module} cannot be imported ({type(error).__name__}: {cause}). {cure}"
        ) from None
    try:
        return resolve_name(place)
    except AttributeError:
        hint = did_you_mean(attribute, vars(sys.modules[module])) or " Check the name"
        raise ValueError(f"{module} has no class {attribute}.{hint}") from None


@cache  # its file may be edited later, while the class in use stays as it was
def _code_digest(method: type[Method]) -> str:
    """Returns a digest of the functions of a user's class, without their comments."""
    digest = hashlib.sha256(f"{method.needs_single_updates}".encode())
    for owner in takewhile(lambda owner: owner is not Method, method.__mro__):
        for _, member in sorted(vars(owner).items()):
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            # What is no function, or was typed at a prompt, has no source.
            with suppress(OSError, TypeError, SyntaxError):
                if inspect.isfunction(function):
                    source = textwrap.dedent(inspect.getsource(function))
                    digest.update(ast.unparse(ast.parse(source)).encode())
    return digest.hexdigest()[:12]
