"""Calling a method of the training envs, which a callback requests with `run.call_envs`."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple


class EnvCall(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def make(self, env: Any) -> None:
        """Call the method on `env`. Each env gets its own copy of the arguments, which it may keep or change."""
        self._method_of(env)(*deepcopy(self.args), **deepcopy(self.kwargs))

    def problem(self, env: Any) -> str | None:
        """Return the reason why `env` could not take this call, or None if it could. The call is not made."""
        try:
            inspect.signature(self._method_of(env)).bind(*self.args, **self.kwargs)
        except AttributeError:
            return f"neither the env nor its wrappers have a method {self.method!r}"
        except TypeError as error:
            return f"{self.method} cannot be called with these arguments ({error})"
        except ValueError:
            # A function that is written in C may have no signature.
            return None
        return None

    def _method_of(self, env: Any) -> Callable[..., Any]:
        while not hasattr(env, self.method) and env is not getattr(env, "unwrapped", env):
            env = getattr(env, "env", env.unwrapped)
        return getattr(env, self.method)
