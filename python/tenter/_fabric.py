"""The operators that use a store, and how a host says which."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenter import _native
from tenter._store import FabricConfig, KafkaSettings, Store
from tenter._times import Time
from tenter._values import Diagnostics
from tenter._wiring import TS, Frame, Wiring, default_configs, port_of, wiring, wiring_or_none
from tenter.errors import InvalidArgument, WiringInvalid

DEFAULT_PATH = "fabric"


@dataclass(frozen=True)
class DependencyHandle:
    """Names a subscription, for `DependencySelection.explicit`."""

    _native: _native.Handle


@dataclass(frozen=True)
class DependencySelection:
    """Which subscriptions a publisher records as its inputs."""

    dependencies: tuple[DependencyHandle, ...] | None = None

    def __post_init__(self) -> None:
        if self.dependencies is None:
            return
        if not self.dependencies:
            raise WiringInvalid("an explicit selection needs at least one handle")
        for handle in self.dependencies:
            if not isinstance(handle, DependencyHandle):
                raise WiringInvalid(
                    f"{handle!r} is not a dependency handle", "use dependency_handle(subscription)"
                )

    @classmethod
    def automatic(cls) -> DependencySelection:
        """Every subscription upstream of the value, through nested graphs and untaken branches."""
        return cls()

    @classmethod
    def explicit(cls, *dependencies: DependencyHandle) -> DependencySelection:
        """Exactly these."""
        return cls(dependencies)


_AUTOMATIC = DependencySelection()


def _using(path: str) -> Wiring:
    current = wiring()
    current.used_paths.add(path)
    return current


def subscribe_data(data_id: str, *, path: str = DEFAULT_PATH) -> TS[Frame[Any]]:
    """The versions of a dataset, each in agreement with every other subscription at `path`."""
    return TS(_using(path).native.subscribe(path, data_id), holds_frames=True)


def publish_data(
    data_id: str,
    value: TS[Any],
    *,
    path: str = DEFAULT_PATH,
    dependencies: DependencySelection = _AUTOMATIC,
) -> None:
    """Publishes each tick of `value`, and acknowledges when only its inputs change."""
    if not isinstance(dependencies, DependencySelection):
        raise WiringInvalid(
            f"{dependencies!r} is not a DependencySelection", "use DependencySelection.explicit(…)"
        )
    current, chosen = _using(path), dependencies.dependencies
    handles = None if chosen is None else [handle._native for handle in chosen]
    current.native.publish(
        path, data_id, current.frames(value, f"publish_data({data_id!r})"), handles
    )


def dependency_handle(subscription: TS[Any]) -> DependencyHandle:
    """A handle on what `subscribe_data` gave in this graph."""
    return DependencyHandle(wiring().native.handle(port_of(subscription, "dependency_handle")))


def diagnostics(*, path: str = DEFAULT_PATH) -> TS[Diagnostics]:
    """The service's metrics and events, whenever they change."""
    return TS(_using(path).native.diagnostics(path))


def _checked(config: object) -> FabricConfig:
    if not isinstance(config, FabricConfig):
        raise InvalidArgument(
            f"a {type(config).__name__} is not a FabricConfig", "pass store.config"
        )
    return config


def register_fabric_service(config: FabricConfig, *, path: str = DEFAULT_PATH) -> None:
    """Says which store `path` stands for, in this run."""
    wiring().native.register(path, _checked(config)._native)
    wiring().configs[path] = config


def register_memory_fabric_service(*, prefix: str = "fabric", path: str = DEFAULT_PATH) -> None:
    """Registers a new memory store, which ends with this run."""
    services = wiring().memory_services
    if (path, prefix) not in services:
        services[path, prefix] = make_memory_fabric_config(prefix=prefix)
    register_fabric_service(services[path, prefix], path=path)


def register_kafka_transport(
    topic: str, identity: str, settings: KafkaSettings, *, path: str = DEFAULT_PATH
) -> None:
    """Sends and hears the notices of the store at `path` through Kafka, in this run.

    The arguments are those of `Store.with_kafka`.
    """
    transport = (topic, identity, dict(settings))
    if wiring().transports.setdefault(path, transport) != transport:
        raise WiringInvalid(f"the path {path!r} is given two different transports")


def make_memory_fabric_config(
    *, prefix: str = "fabric", notification_request_limit: int = 1024
) -> FabricConfig:
    """A new memory store, which outlives the runs that share it. Its `store` is a `Store`."""
    store = Store(_native.Store.memory(prefix))
    return FabricConfig(store, notification_request_limit=notification_request_limit)


def set_fabric_config(config: FabricConfig | None, *, path: str = DEFAULT_PATH) -> None:
    """Inside a graph, `register_fabric_service`. Outside, the default for runs that register none.

    `None` removes that default.
    """
    if wiring_or_none():
        register_fabric_service(_checked(config), path=path)
    elif config is None:
        default_configs.pop(path, None)
    else:
        default_configs[path] = _checked(config)


def load_data(config: FabricConfig, data_id: str, as_of: Time | None = None) -> Any:
    """One dataset's Frame, with no cut: the newest at or before `as_of`, or `None`."""
    return _checked(config).store.load(data_id, as_of=as_of)
