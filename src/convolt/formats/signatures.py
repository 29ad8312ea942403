"""What the readers' tables learn from the signatures of their functions."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin


@cache
def keywords_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """The types of its keyword-only parameters."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}


def choices_of(types: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    """The values that each parameter may have, where its type lists them."""
    return {name: get_args(kind) for name, kind in types.items() if get_origin(kind) is Literal}
