"""The names of `typing` that the quickest commands need, without the tenth of their time that it takes."""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, NoReturn
else:
    Any = NoReturn = object

__all__ = ["TYPE_CHECKING", "Any", "NoReturn"]
