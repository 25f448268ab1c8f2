"""Connecting to the user's Dask cluster. ``distributed`` is imported only on use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from napari_unrolled_cs.core.errors import Error

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 10


def validate_client(client: "Client | None") -> "Client | None":
    """Return ``client``, which must be None or a connected, synchronous Dask client."""
    distributed = sys.modules.get("distributed")
    if client is not None and not (distributed and isinstance(client, distributed.Client)):
        raise Error(f"client= must be a distributed.Client, not {type(client).__name__}.")
    if client is not None and (client.status != "running" or client.asynchronous):
        raise Error("client= must be a client that is connected, and not an asynchronous one.")
    return client


@contextmanager
def connect_client(address: str | None) -> Iterator["Client | None"]:
    """Yield a client of the scheduler at ``address``, or None if there is no address."""
    if not address:
        yield None
        return
    from distributed import Client
    from distributed.comm import get_address_host_port

    try:
        get_address_host_port(address)  # a client that fails on this takes long to close
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client
