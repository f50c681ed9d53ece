"""The numbers that an event may carry. Beyond these, a record could not be stored, read back or computed with."""

from pydantic import BaseModel

from tiltyard.errors import PermanentError
from tiltyard.validation import Input

LARGEST = 2**53
"""Every whole number up to here is exact as a float, in JavaScript and in both databases."""


def require_usable_numbers(value: object, place: str) -> None:
    """Refuses NaN, an infinity, a huge number or a negative count, anywhere in `value`."""
    if isinstance(value, int):
        if not 0 <= value <= LARGEST:
            raise PermanentError(f"{place}: should be a count from 0 to {LARGEST}")
    elif isinstance(value, float):
        if not abs(value) <= LARGEST:
            raise PermanentError(f"{place}: should be a number from {-LARGEST} to {LARGEST}")
    elif isinstance(value, list):
        for item in value:
            require_usable_numbers(item, place)
    elif isinstance(value, dict):
        for item in value.values():
            require_usable_numbers(item, place)
    elif isinstance(value, BaseModel) and not isinstance(value, Input):  # What people write has limits of its own.
        for name, item in vars(value).items():
            if item is not None and not isinstance(item, str):
                require_usable_numbers(item, f"{place}.{name}")
