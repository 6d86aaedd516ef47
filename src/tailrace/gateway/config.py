"""Reads a gateway's TOML file. Each mistake raises `InvalidRequest`, and names its key."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from tailrace.adapters.providers.environment import variable
from tailrace.adapters.providers.rules import Rule, read_rules, read_toml, unknown_key
from tailrace.assembly import Assembly
from tailrace.base_model import BaseModel
from tailrace.failover import Failover
from tailrace.gateway.backend import Backend
from tailrace.gateway.routes import Routes
from tailrace.gateway.settings import Plan, ServerSettings
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.limits import Limits, Timeouts
from tailrace.pipeline.messages import Json
from tailrace.pipeline.run.driver import Driver
from tailrace.pipeline.stage import AnyStage, Stage
from tailrace.pipeline.turn import CacheMode
from tailrace.stages.request.reasoning_store import MemoryStore
from tailrace.transport.settings import TransportSettings

T = TypeVar("T")
_Names = str | Annotated[list[str], msgspec.Meta(min_length=1)]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]
_Table = dict[str, Any]
#: A transport's options, which here go to every model.
_TRANSPORT_KEYS = {"stream_calls": bool, "raise_cut_calls": bool, "reasoning_field": str}
_KEYS: dict[str, Any] = {
    "default": _Names,
    "routes": _Table,
    "models": _Table,
    "rest": _Seconds,
    "patience": _Seconds,
    "silence": _Seconds,
    "profile": str | _Table | list[_Table],
    "stages": list[str | _Table],
    "disable": list[str],
    "cache": CacheMode,
    "store": str | bool,
    "store_env": str,
    "server": _Table,
    "timeouts": _Table,
    "limits": _Table,
    **_TRANSPORT_KEYS,
}
_MODEL_KEYS: dict[str, Any] = {
    **{
        name: str
        for name, parameter in signature(BaseModel).parameters.items()
        if parameter.annotation == str | None and name != "api_key"
    },
    "model": str,
    "api_key_env": str,
    "headers": dict[str, str],
    "headers_env": dict[str, str],
}


def read_plan(
    path: Path | None,
    model: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    observers: Sequence[Stage] = (),
) -> Plan:
    """Read a file, if there is one. `model`, with `Model`'s `arguments`, replaces its default."""
    given = {name: value for name, value in (arguments or {}).items() if value is not None}
    extra_rules = read_rules(given.pop("profile", None))
    document = read_toml(path) if path else {}
    with _at(str(path or "")):
        builder = _Builder(document, path.parent if path else Path(), extra_rules, observers)
        routes, default = builder.routes()
    # A key may be only a variable that happens to be set, and the file's models have their own.
    if model in routes and given.keys() <= {"api_key"}:
        default = routes[model]
    elif model is not None:
        default = Failover([builder.backend(model, given)])
    if not (routes or default):
        raise InvalidRequest(f"{path}: it names no model; set default, or add [routes] or [models]")
    return Plan(Routes(routes, default), builder.server, (), builder.shared_store)


class _Builder:
    def __init__(
        self, document: Json, folder: Path, extra_rules: list[Rule], observers: Sequence[Stage]
    ) -> None:
        self._file = file = _checked(document, _KEYS, "")
        self._observers = observers
        self._backends: dict[str, Backend] = {}
        self.server = _settings(file, "server", ServerSettings)
        profile = file.get("profile")
        with _at("profile" if isinstance(profile, str) else "", ValueError):
            rules = read_rules(folder / profile if isinstance(profile, str) else profile)
        entries = enumerate(file.get("stages", ()), 1)
        self._options: Json = {
            "profile": [*rules, *extra_rules],
            "stages": [_stage(entry, folder, f"stages[{n}]") for n, entry in entries],
            "disable": file.get("disable", ()),
            "cache": file.get("cache"),
            "limits": _settings(file, "limits", Limits),
        }
        if "timeouts" in file:
            self._options["timeouts"] = _settings(file, "timeouts", Timeouts)
        self.shared_store = self._shared_store()
        store = self.shared_store or (file.get("store", True) and MemoryStore())
        self._transport_options = {
            "store": store,
            **{key: file[key] for key in _TRANSPORT_KEYS if key in file},
        }
        with _at("disable"):
            plain = Assembly(disable=self._options["disable"])
        # Each backend makes its own. Making one here reports a bad option without blaming a model.
        TransportSettings(plain, None, **self._transport_options)  # type: ignore[arg-type]

    def routes(self) -> tuple[dict[str, Failover[Backend]], Failover[Backend] | None]:
        file = self._file
        for name, table in _checked_values(file, "models", _Table):
            self._backends[name] = self._model(name, table)
        routes = {name: self._failover(name, name) for name in self._backends}
        for name, models in _checked_values(file, "routes", _Names):
            routes[name] = self._failover(models, f"routes.{name}")
        default = file.get("default")
        if isinstance(default, str) and default in routes:
            return routes, routes[default]
        return routes, None if default is None else self._failover(default, "default")

    def backend(self, name: str, arguments: Mapping[str, Any]) -> Backend:
        if not arguments and name in self._backends:
            return self._backends[name]
        return Backend(name, self._transport_options, self._observers, **arguments, **self._options)

    def _model(self, name: str, table: Json) -> Backend:
        where = f"models.{name}"
        if "api_key" in table:
            raise InvalidRequest(f"{where}.api_key: name the key's variable in api_key_env instead")
        given = _checked(table, _MODEL_KEYS, f"{where}.")
        if "api_key_env" in given:
            given["api_key"] = _required(given.pop("api_key_env"), f"{where}.api_key_env")
        for header, holder in given.pop("headers_env", {}).items():
            value = _required(holder, f"{where}.headers_env.{header}")
            given.setdefault("headers", {})[header] = value
        try:
            model = given.pop("model", name)
            return Backend(
                model, self._transport_options, self._observers, **given, **self._options
            )
        except Error as error:
            # Its text names the argument, where one is to blame.
            key = next((f".{k}" for k in table if k.removesuffix("s") in str(error).split()), "")
            raise InvalidRequest(f"{where}{key}: {error}") from None

    def _failover(self, names: str | list[str], where: str) -> Failover[Backend]:
        names = [names] if isinstance(names, str) else names
        for name in names:
            with _at(where if ":" in name else f"{where}: {name!r} is not in [models]"):
                self._backends[name] = self.backend(name, {})
        times = {
            key: self._file[key] for key in self._file.keys() & {"rest", "patience", "silence"}
        }
        return Failover(map(self._backends.__getitem__, names), **times)

    def _shared_store(self) -> Any:
        key = "store_env" if "store_env" in self._file else "store"
        url = _required(self._file[key], key) if key == "store_env" else self._file.get(key)
        if not isinstance(url, str):
            return None
        try:
            from tailrace.gateway.redis_store import RedisStore

            return RedisStore(url)
        except ImportError:
            raise InvalidRequest(f"{key}: it needs pip install 'tailrace[redis]'") from None
        except (ValueError, TypeError):  # The URL is not shown, since it may hold a password.
            raise InvalidRequest(f"{key}: expected a URL such as redis://host:6379/0") from None


def _stage(entry: str | Json, folder: Path, where: str) -> AnyStage:
    """Import a stage. A `Stage` class, and anything that is given arguments, is called."""
    named = {"use": entry} if isinstance(entry, str) else dict(entry)
    path = _converted(named.pop("use", None), str, f"{where}.use")
    positional = _converted(named.pop("args", []), list[Any], f"{where}.args")
    if (place := str(folder.resolve())) not in sys.path:
        sys.path.append(place)  # So that a user's module can lie beside the file.
    with _at(f"{where}.use", Exception):
        stage: Any = resolve_name(path)
    with _at(where, Exception):
        if positional or named or (isinstance(stage, type) and issubclass(stage, Stage)):
            stage = stage(*positional, **named)
        Driver([stage])
    return stage  # type: ignore[no-any-return]


def _settings(file: Json, key: str, kind: type[T]) -> T:
    types, table = get_type_hints(kind, include_extras=True), file.get(key, {})
    if kind is Timeouts:  # TOML has no null, so false turns a deadline off.
        table = {name: None if value is False else value for name, value in table.items()}
    values = _checked(table, types, f"{key}.")
    if kind is not ServerSettings:  # Its types carry their own bounds.
        for name, value in values.items():
            if value is not None and not value > 0:
                raise InvalidRequest(f"{key}.{name}: must be above 0")
    return kind(**values)


def _checked(table: Json, types: Mapping[str, Any], prefix: str) -> Json:
    for key in table:
        if key not in types:
            is_astray = prefix and key in _KEYS
            fault = "it belongs above the first [table]" if is_astray else unknown_key(key, types)
            raise InvalidRequest(f"{prefix}{key}: {fault}")
    return {key: _converted(value, types[key], prefix + key) for key, value in table.items()}


def _checked_values(file: Json, key: str, kind: Any) -> Iterable[tuple[str, Any]]:
    for name, value in file.get(key, {}).items():
        for rest in value if isinstance(value, dict) else ():
            if rest[:1].isdigit():  # TOML reads gpt-5.1 as a table gpt-5 with a key 1.
                raise InvalidRequest(f'{key}.{name}.{rest}: a name with a dot needs "quotes"')
        yield name, _converted(value, kind, f"{key}.{name}")


def _converted(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        said = str(error).partition(" - at")[0].replace("object", "table")
        if get_origin(kind) is Literal:
            said = "expected " + " or ".join(f'"{choice}"' for choice in get_args(kind))
        raise InvalidRequest(f"{where}: {'it is missing' if value is None else said}") from None


def _required(name: str, where: str) -> str:
    """Return the value of a variable that the file names."""
    if value := variable(name):
        return value
    # What is not a variable's name may be the key itself.
    shown = name if name.isidentifier() and name.isupper() else "the variable that it names"
    raise InvalidRequest(f"{where}: {shown} is not set")


@contextmanager
def _at(where: str, kind: type[Exception] = Error) -> Iterator[None]:
    """Say where in the file an error comes from."""
    try:
        yield
    except kind as error:
        raise InvalidRequest(f"{where}: {error}" if where else str(error)) from None
