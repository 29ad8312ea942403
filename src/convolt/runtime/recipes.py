"""What lives on a device cannot leave its process, so it is pickled as the call that made it."""

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from convolt import forks
from convolt.recent import Recent

Made = TypeVar("Made")

#: A pool unpickles its function anew for each task, and drops it afterwards.
_KEPT = 4
_made = Recent[uuid.UUID, Any](_KEPT)
_lock = forks.unlocked_in_child(threading.RLock())


@dataclass(frozen=True)
class Recipe(Generic[Made]):
    """All of its copies in one process share one result."""

    make: Callable[[], Made]
    key: uuid.UUID = field(default_factory=uuid.uuid4)

    def result(self) -> Made:
        with _lock:
            made: Made | None = _made.get(self.key)
            if made is None:
                made = _made[self.key] = self.make()
            return made

    def forget(self) -> None:
        with _lock:
            _made.discard(self.key)


class PickledAsRecipe:
    """A copy loads when it is first used.

    So a scheduler that only passes it on opens no device, and a fault reaches the task's caller. One that was raised
    during unpickling would end a pool's worker, and leave the caller waiting.
    """

    _recipe: Recipe[Any]

    def __getstate__(self) -> dict[str, Any]:
        return {"_recipe": self._recipe, "_is_pending": True}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if not name.startswith("__") and vars(self).get("_is_pending"):
                vars(self).update(vars(self._recipe.result()) | vars(self), _is_pending=False)
            return object.__getattribute__(self, name)
