"""The base of all typed settings and messages, and the array types that they carry."""

import base64
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
)

Array: TypeAlias = NDArray[Any]


class Schema(BaseModel):
    """Immutable, with no unknown keys and no silent conversions."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )


def _lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower_case)


def _unpack_array(value: Any) -> Array:
    try:
        if isinstance(value, dict):
            data = value["cf32_le"]
            data = base64.b64decode(data) if isinstance(data, str) else data
            value = np.frombuffer(data, "<c8").reshape(value["shape"])
        array = np.array(value, dtype=np.complex64, order="C")
    except (KeyError, TypeError) as error:
        raise ValueError("must be an array of complex numbers") from error
    if not np.isfinite(array).all():
        raise ValueError("must hold finite numbers only")
    array.flags.writeable = False
    return array


def _pack_array(array: Array, info: SerializationInfo) -> Any:
    data = array.astype("<c8").tobytes()
    return {
        "shape": list(array.shape),
        "cf32_le": base64.b64encode(data).decode() if info.mode_is_json() else data,
    }


ComplexArray = Annotated[Array, PlainValidator(_unpack_array), PlainSerializer(_pack_array)]
