"""The description of one option, and the validation of a value against it."""

import dataclasses
import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from stylegan3_icso.utils.errors import UserError

MAX_SEQUENCE_LENGTH = 1_000_000


class Group(Enum):
    """The sections of `--help`, in display order."""

    COMMON = "Common options"
    DATA = "Data options"
    SEARCH = "Search options"
    LABELS = "Label options"
    TRAINING = "Training options"
    DETECTOR = "Detector options"
    METRICS = "Metric options"
    OUTPUT = "Output options"
    HARDWARE = "Hardware options"
    WEIGHTS = "Pretrained weight options"


@dataclass(frozen=True)
class PythonSyntax:
    """A Python type that the API accepts in place of an option's command-line text."""

    annotation: str
    to_text: Callable[[Any], Any]  # returns values of other types unchanged; raises ValueError for invalid ones


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _format_integer_ranges(value: Any) -> Any:
    """Format [0, 1, 2, 7] as "0-2,7"."""
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    if _is_integer(value):
        value = [value]
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return value
    ranges: list[list[int]] = []
    for index, number in enumerate(value):
        if index >= MAX_SEQUENCE_LENGTH or not _is_integer(number) or number < 0:
            raise ValueError(f"expected at most {MAX_SEQUENCE_LENGTH:,} non-negative integers")
        if ranges and number == ranges[-1][1] + 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def _format_counts(value: Any) -> Any:
    """Format {"broken": 20} as ["broken=20"]."""
    return [f"{name}={count}" for name, count in value.items()] if isinstance(value, Mapping) else value


def _format_integer(value: Any) -> Any:
    return str(value) if _is_integer(value) else value


def parse_class(value: str | int | None) -> str | int | None:
    """Return the value of --class as an index if it is a number, and otherwise unchanged."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,9}", value) else value


INTEGER = PythonSyntax("int", _format_integer)
INTEGER_SEQUENCE = PythonSyntax("Iterable[int]", _format_integer_ranges)
COUNT_MAPPING = PythonSyntax("Mapping[str, int]", _format_counts)


@dataclass(frozen=True)
class OptionSpec:
    """The keywords of `option()`."""

    help: str
    choices: Sequence[str] | None = None
    low: float = -math.inf  # inclusive
    high: float = math.inf  # inclusive
    flag: str | None = None  # default: derived from the field name
    positional: bool = False
    affects_result: bool = True  # whether the option is part of the resume key
    group: Group = Group.COMMON
    accepts: PythonSyntax | None = None


@dataclass(frozen=True)
class OptionField:
    name: str
    value_type: type  # of one element, if the option is repeated
    is_repeated: bool
    default: Any
    spec: OptionSpec
    accepts_callable: bool  # in the Python API, if the annotation includes Callable

    @property
    def flag(self) -> str:
        """The option's name on the command line."""
        if self.spec.positional:
            return self.name.upper()
        return self.spec.flag or "--" + self.name.replace("_", "-")

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING

    def convert(self, value: Any) -> Any:
        """Return `value` as the field's type, or raise `UserError`."""
        if value is None and self.default is None:
            return None
        if self.accepts_callable and callable(value):
            return value
        if self.spec.accepts:
            try:
                value = self.spec.accepts.to_text(value)
            except ValueError as error:
                raise self._create_error(value, str(error)) from error
        if not self.is_repeated:
            return self._convert_element(value)
        is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        elements = list(value) if is_collection else [value]
        if self.spec.choices:
            elements = [part.strip() for element in elements for part in str(element).split(",")]
        return tuple(self._convert_element(element) for element in elements)

    def _convert_element(self, value: Any) -> Any:
        if self.value_type is bool:
            return self._convert_boolean(value)
        if self.value_type in (int, float):
            return self._convert_number(value)
        return self._convert_text(value)

    def _convert_boolean(self, value: Any) -> bool:
        is_scalar = isinstance(value, numbers.Integral) or getattr(value, "shape", None) == ()
        if not is_scalar or value not in (0, 1):
            raise self._create_error(value, "expected True or False")
        return bool(value)

    def _convert_number(self, value: Any) -> Any:
        low, high = self.spec.low, self.spec.high
        is_number = _is_integer(value) or (
            self.value_type is float and isinstance(value, numbers.Real) and not isinstance(value, bool)
        )
        if is_number and low <= value <= high:
            return self.value_type(value)
        expected = "an integer" if self.value_type is int else "a number"
        if math.isfinite(low) and math.isfinite(high):
            expected += f" from {low:.12g} to {high:.12g}"
        elif math.isfinite(low):
            expected += f" of at least {low:.12g}"
        shown_value = repr(value) if isinstance(value, str) else value
        raise self._create_error(shown_value, f"must be {expected}")

    def _convert_text(self, value: Any) -> Any:
        if self.spec.choices:
            if not isinstance(value, str) or value not in self.spec.choices:
                raise self._create_error(value, f"choose from {', '.join(self.spec.choices)}")
            return str(value)
        if isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        elif self.name == "device" and type(value).__name__ == "device":  # torch.device, without importing torch
            value = str(value)
        if value is None or (isinstance(value, str) and not value):
            raise UserError(f"{self.flag}: needs a value")
        if not isinstance(value, str):
            expected = "a path" if self.value_type is Path else "a string"
            raise self._create_error(value, f"expected {expected}, not {type(value).__name__}")
        if "\0" in value:
            raise self._create_error(repr(value), "contains a null character")
        return self.value_type(value)

    def _create_error(self, value: Any, reason: str) -> UserError:
        text = str(value) if isinstance(value, str | numbers.Number) else " ".join(reprlib.repr(value).split())
        return UserError(f"{self.flag} {text}: {reason}")
