"""What tuning has found for a device. It is kept in the cache, so it goes when Convolt or the driver changes."""

import hashlib
from collections.abc import Iterable

from convolt import archive, cache
from convolt.backends.device import Device
from convolt.compiler.tuned import Winner


def load_winners(device: Device) -> tuple[Winner, ...]:
    data = cache.fetch(_key(device))
    return archive.from_bytes(data) if data else ()


def winners_digest(device: Device) -> str:
    """For the keys of programs, which change with the winners."""
    return hashlib.sha256(cache.fetch(_key(device)) or b"").hexdigest()


def store_winners(device: Device, winners: Iterable[Winner]) -> None:
    """They replace earlier ones for the same layers at the same sizes."""
    merged = {(each.task, each.parameters): each for each in (*load_winners(device), *winners)}
    cache.store(_key(device), archive.to_bytes(list(merged.values())))


def _key(device: Device) -> str:
    return f"winners {device.fingerprint} {device.limits}"
