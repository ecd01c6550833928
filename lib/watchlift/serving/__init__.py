"""What a ranker needs, with neither Spark nor torch: `from watchlift.serving import Server`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from watchlift.serving.bundle import Bundle, Decision
    from watchlift.serving.server import Server

__all__ = ["Bundle", "Decision", "Server"]


def __getattr__(name: str) -> Any:
    # On first use, so that a job that wants one small module of this package loads no others.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'server' if name == 'Server' else 'bundle'}"), name)
