"""Joining a Ray cluster, or starting a private one that listens on loopback and contacts no other address."""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from embodied_sac.errors import InputError, RunError
from embodied_sac.system.imports import from_extra
from embodied_sac.system.signals import keeping_handlers

CONNECT_SECONDS = 5
LOOPBACK = ("localhost", "127.0.0.1", "::1")
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # An actor that asks for no GPU may still render on one.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_py_gcs_connect_timeout_s": str(CONNECT_SECONDS),
}
STAY_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""This setting keeps Ray on loopback on every operating system, despite its name. Without it, Ray finds its own address
from a route to a public DNS server, and listens on every interface."""
PRIVATE: dict[str, Any] = {"include_dashboard": False, "resources": {"TPU": 0}}
"""These options start a private node. They declare no TPUs, since Ray would ask a metadata service about a TPU."""


@contextmanager
def connected(address: str | None, key: str, **options: Any) -> Iterator[None]:
    """Connect to the Ray cluster at `address` for the `with` block, or start a private cluster if there is no address.

    `key` is the config key of the address, for error messages, and `options` are passed to `ray.init`. If Ray is
    already initialised, it is left as it is.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    is_private = address in (None, "local")
    is_local = is_private or (address != "auto" and _reachable_host(str(address), key) in LOOPBACK)
    with ExitStack() as stack:
        if is_private:
            # The folder holds Unix sockets, whose paths must be short.
            folder = stack.enter_context(tempfile.TemporaryDirectory(None, "ray-", "/tmp", ignore_cleanup_errors=True))
            options = PRIVATE | {"_temp_dir": folder} | options
        with discreet_ray(key, is_local) as ray, keeping_handlers(signal.SIGTERM):
            stack.callback(ray.shutdown, wait_for_processes=True)
            try:
                ray.init("local" if is_private else address, **{"logging_level": logging.ERROR} | options)
            except (ConnectionError, RuntimeError) as error:
                raise RunError(f"Cannot use the Ray cluster at {address or 'this machine'} ({key}): {error}") from error
        yield


@contextmanager
def discreet_ray(key: str, is_local: bool) -> Iterator[Any]:
    """Yield the `ray` module, set up to send no usage statistics and to query no cloud metadata service.

    Use it to start nodes with the options `PRIVATE`, or to join a cluster. With `is_local`, Ray stays on loopback.
    """
    with ExitStack() as stack:
        for name, value in (SETTINGS | (STAY_LOCAL if is_local else {})).items():
            stack.enter_context(_replaced(os.environ, name, value))
        ray = from_extra("ray", "ray", key)
        # Ray has no public API for the two changes below, which is why setup.cfg allows only the tested version.
        from ray._private import node, ray_constants

        stack.enter_context(_replaced(vars(ray_constants), "ENABLE_RAY_CLUSTER", not is_local))
        # Even with no dashboard and no usage statistics, this server asks cloud metadata services where it is.
        stack.callback(setattr, node.Node, "start_api_server", node.Node.start_api_server)
        node.Node.start_api_server = lambda *_, **__: None
        yield ray


@contextmanager
def _replaced(values: MutableMapping[str, Any], name: str, value: Any) -> Iterator[None]:
    before, values[name] = values.get(name), value
    try:
        yield
    finally:
        if before is None:
            del values[name]
        else:
            values[name] = before


def _reachable_host(address: str, key: str) -> str:
    """Return the host of `address` after checking that it accepts a connection, since Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(f"{key} is {address!r}, but must be the HOST:PORT of a Ray cluster's head, auto, or null.")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise RunError(f"No Ray cluster answers at {address} ({key}): {error}") from error
    return host
