"""Types of the settings that are lists."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from testbed.captures.schema import AnyCase


def each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return values


Names = Annotated[list[Annotated[str, AnyCase]], Field(min_length=1), AfterValidator(each_once)]
Decibels = Annotated[list[Annotated[float, Field(ge=-60, le=120)]], Field(max_length=1000), AfterValidator(each_once)]
