"""These stand in for names of `typing`, whose import would add a tenth to the quickest commands' time."""

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, NoReturn
else:
    Any = NoReturn = object

__all__ = ["TYPE_CHECKING", "Any", "NoReturn"]
