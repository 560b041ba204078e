"""Checks of the estimators' parameters, made when they are fitted."""

import math
from numbers import Integral, Real
from typing import Any

from rarekin.errors import RarekinError


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise RarekinError(f"{name} must be a whole number from 1 up; got {value!r}.")


def require_number(name: str, value: Any, *, zero: bool = False, most: float = math.inf) -> None:
    """A finite number above 0, or from 0 up if `zero` is allowed."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and (value >= 0 if zero else value > 0) and value <= most):
        bounds = ("from 0 up" if zero else "above 0") + (f" and at most {most:g}" if most < math.inf else "")
        raise RarekinError(f"{name} must be a number {bounds}; got {value!r}.")


def require_choice(name: str, value: Any, *choices: object) -> None:
    if not any(value == choice for choice in choices):
        raise RarekinError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
