"""How one definition of a verb serves both kinds of client.

A verb is written as steps. `Client` runs them and returns the result; `AsyncClient` gives a coroutine.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, cast, overload

from livetaps_client.session import Result, Steps

Arguments = ParamSpec("Arguments")


class Blocking:
    """Its verbs return their results."""


class Awaited:
    """Its verbs are awaited."""


class Runner(Protocol):
    def _run(self, steps: Steps[Any]) -> Any: ...


class Verb(Generic[Arguments, Result], ABC):
    """What a type checker sees of a verb."""

    @overload
    def __get__(self, owner: Blocking, kind: Any = None) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, owner: Awaited, kind: Any = None
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    @abstractmethod
    def __get__(self, owner: Any, kind: Any = None) -> Any: ...


class Reading(Generic[Result], ABC):
    """What a type checker sees of a property."""

    @overload
    def __get__(self, owner: Blocking, kind: Any = None) -> Result: ...
    @overload
    def __get__(self, owner: Awaited, kind: Any = None) -> Coroutine[Any, Any, Result]: ...
    @abstractmethod
    def __get__(self, owner: Any, kind: Any = None) -> Any: ...


def verb(steps: Callable[Concatenate[Any, Arguments], Steps[Result]]) -> Verb[Arguments, Result]:
    @wraps(steps)
    def run(self: Runner, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        return self._run(steps(self, *arguments, **keywords))

    return cast("Verb[Arguments, Result]", run)


def reading(steps: Callable[[Any], Steps[Result]]) -> Reading[Result]:
    return cast("Reading[Result]", property(cast("Any", verb(steps))))
