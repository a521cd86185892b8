"""Python's objects as R's vectors and back, in the bytes that `wire.rs` describes."""

from __future__ import annotations

import dataclasses
import struct
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

SYMBOL, PAIR, STRING, LOGICAL, INTEGER, REAL, LIST, RAW, TEXT, NULL = 1, 2, 9, 10, 13, 14, 19, 24, 200, 254
HAS_ATTRIBUTES, HAS_TAG = 1 << 9, 1 << 10
HEADER = b"B\n" + struct.pack("3i", 2, 0, 0)
NA = -(2**31)

one, two, scalar = struct.Struct("i"), struct.Struct("2i"), struct.Struct("=2id")
NOTHING = one.pack(NULL)


class MistakeError(Exception):
    """A function has returned the wrong kind of thing."""


class Encoded(bytes):
    """A value that is ready to be sent."""


def vector(kind: int, length: int, body: bytes, **attributes: Any) -> bytes:
    if not attributes:
        return two.pack(kind, length) + body
    parts = [two.pack(kind | HAS_ATTRIBUTES, length), body]
    for key, value in attributes.items():
        name = key.strip("_").replace("_", ".").encode()
        parts += [struct.pack("4i", PAIR | HAS_TAG, SYMBOL, STRING, len(name)), name, encode(value)]
    return b"".join([*parts, NOTHING])


def texts(labels: list[str], missing: Any = (), **attributes: Any) -> bytes:
    joined = "\0".join(labels).encode(errors="replace")
    places = np.asarray(missing, np.int32).tobytes() if len(missing) else b""
    return vector(TEXT, len(labels), one.pack(len(joined)) + joined + one.pack(len(missing)) + places, **attributes)


def encode_objects(items: list[Any], missing: Any, **attributes: Any) -> bytes:
    """A sequence of any objects, of which those in the places `missing` do not count."""
    present = items if not len(missing) else np.delete(np.fromiter(items, object, len(items)), missing).tolist()
    kinds = set(map(type, present))
    for base, blank in ((str, ""), ((bool, np.bool_), NA), ((int, float, np.number), np.nan)):
        if kinds and all(issubclass(kind, base) for kind in kinds):
            for place in missing:
                items[place] = blank
            if base is str:
                return texts(items, missing, **attributes)
            code, dtype = (LOGICAL, np.int32) if blank == NA else (REAL, np.float64)
            return vector(code, len(items), np.array(items, dtype).tobytes(), **attributes)
    if len(missing) and not kinds:
        return vector(LOGICAL, len(items), one.pack(NA) * len(items), **attributes)
    return vector(LIST, len(items), b"".join(map(encode, items)), **attributes)


def encode_array(array: Any, **attributes: Any) -> bytes:
    if array.ndim > 1:
        attributes["dim"] = np.array(array.shape)
    if np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(object), np.nan)
    flat, kind = np.asarray(array).ravel("F"), array.dtype.kind
    if array.dtype.names:
        return encode_frame({name: flat[name] for name in array.dtype.names}, flat.size)
    if kind == "b" or kind in "iu" and (not flat.size or flat.min() > NA and flat.max() < -NA):
        return vector(LOGICAL if kind == "b" else INTEGER, flat.size, flat.astype(np.int32).tobytes(), **attributes)
    if kind == "M":
        is_date = bool(np.all((flat == flat.astype("M8[D]")) | np.isnat(flat)))
        flat = (flat - np.datetime64(0, "s")) / np.timedelta64(1, "D" if is_date else "s")
        attributes["class_"] = ["Date"] if is_date else ["POSIXct", "POSIXt"]
    elif kind == "m":
        flat = flat / np.timedelta64(1, "s")
    elif kind not in "iuf":
        items = flat.tolist()
        return encode_objects(items, [k for k, item in enumerate(items) if item is None or item != item], **attributes)
    return vector(REAL, flat.size, flat.astype(np.float64, copy=False).tobytes(), **attributes)


def encode_series(series: Any, **attributes: Any) -> bytes:
    if series.dtype.name == "category":
        codes = series.array.codes.astype(np.int32) + 1
        codes[codes == 0] = NA
        levels, classes = [str(level) for level in series.dtype.categories], ["ordered"] * series.dtype.ordered
        return vector(INTEGER, len(codes), codes.tobytes(), levels=levels, class_=[*classes, "factor"], **attributes)
    if series.dtype.kind == "M":
        return encode_array(series.to_numpy("M8[us]"), **attributes)
    if series.dtype.kind in "biufm" and isinstance(series.dtype, np.dtype):
        return encode_array(series.to_numpy(), **attributes)
    if series.dtype.kind in "iuf":
        return encode_array(series.to_numpy(np.float64, na_value=np.nan), **attributes)
    return encode_objects(series.to_numpy(object).tolist(), np.flatnonzero(series.isna()), **attributes)


def encode_frame(columns: Mapping[Any, Any], rows: int, row_names: list[str] | None = None) -> bytes:
    body = b"".join(map(encode, columns.values()))
    numbered = Encoded(vector(INTEGER, 2, two.pack(NA, -rows)))
    return vector(
        LIST, len(columns), body, names=[*map(str, columns)], class_="data.frame", row_names=row_names or numbered
    )


def labels_of(index: Any) -> list[str] | None:
    """A pandas index, if it holds names that R would take for its rows."""
    return list(index) if index.inferred_type == "string" and index.is_unique and not index.hasnans else None


def encode(value: Any) -> bytes:
    if isinstance(value, (bool, np.bool_)):
        return struct.pack("3i", LOGICAL, 1, bool(value))
    if isinstance(value, (float, int, np.floating, np.integer)):
        return scalar.pack(REAL, 1, value)
    if isinstance(value, str):
        return texts([value])
    if value is None:
        return NOTHING
    if isinstance(value, bytes):
        return value if isinstance(value, Encoded) else vector(RAW, len(value), value)
    if isinstance(value, Mapping):
        names = Encoded(texts([*map(str, value)]))
        return vector(LIST, len(value), b"".join(map(encode, value.values())), names=names)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return encode({name: getattr(value, name) for name in value._fields})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return encode({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, (list, tuple, range)):
        return encode_objects(list(value), [k for k, item in enumerate(value) if item is None])
    if isinstance(value, np.ndarray):
        return encode_array(value)
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if polars and isinstance(value, (polars.DataFrame, polars.Series)):
        return encode(value.to_pandas())
    if pandas and isinstance(value, pandas.DataFrame):
        if not value.columns.is_unique:
            raise MistakeError("two of its columns have one name")
        columns = {name: Encoded(encode_series(column)) for name, column in value.items()}
        return encode_frame(columns, len(value), labels_of(value.index))
    if pandas and isinstance(value, pandas.Series):
        names = labels_of(value.index)  # type: ignore[assignment]
        if names and value.dtype.kind == "O":
            return encode(value.to_dict())
        return encode_series(value, names=names) if names else encode_series(value)
    if pandas and isinstance(value, (pandas.Index, pandas.api.extensions.ExtensionArray)):
        return encode_series(pandas.Series(value))
    if pandas and value is pandas.NA:
        return NOTHING
    if hasattr(value, "__array__") and not isinstance(value, type):
        return encode_array(np.asarray(value))
    raise MistakeError(f"it gave an object of type `{type(value).__name__}`")


class Decoder:
    """Gives data frames and factors to pandas, or else makes them a dict of arrays and an array of labels."""

    def __init__(self, message: bytes) -> None:
        self.message, self.place = message, len(HEADER)

    def integer(self) -> int:
        self.place += 4
        return one.unpack_from(self.message, self.place - 4)[0]

    def take(self, count: int) -> bytes:
        self.place += count
        return self.message[self.place - count : self.place]

    def array(self, dtype: Any, count: int) -> Any:
        array = np.frombuffer(self.message, dtype, count, self.place)
        self.place += array.nbytes
        return array.copy()

    def value(self, is_column: bool = False) -> Any:
        flags = self.integer()
        if flags == NULL:
            return None
        kind, count = flags & 0xFF, self.integer()
        items: Any
        if kind == RAW:
            items = self.take(count)
        elif kind == LIST:
            items = [self.value(is_column=True) for _ in range(count)]
        elif kind == TEXT:
            items = np.empty(count, object)
            items[:] = self.take(self.integer()).decode().split("\0")[:count]
            items[self.array(np.int32, self.integer())] = None
        else:
            items = self.array(np.float64 if kind == REAL else np.int32, count)
        attributes = {}
        while flags & HAS_ATTRIBUTES and self.integer() != NULL:
            self.place += 8
            name = self.take(self.integer()).decode()
            attributes[name] = self.value(is_column=True)
        if kind == LIST:
            return as_collection(items, attributes)
        items = items if kind == RAW else as_array(kind, items, attributes)
        return items if is_column else simplified(items)


def simplified(value: Any) -> Any:
    """R has no scalars, so one value stands for one."""
    return value.item() if isinstance(value, np.ndarray) and value.shape == (1,) else value


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        return None
    return pandas


def as_collection(items: list[Any], attributes: dict[str, Any]) -> Any:
    if "data.frame" not in list(attributes.get("class", ())):
        items = [simplified(item) for item in items]
        return dict(zip(attributes["names"], items)) if "names" in attributes else items
    columns, pandas = {}, import_pandas()
    for name, column in zip(attributes["names"], items):
        if getattr(column, "ndim", 1) == 2:
            columns.update({f"{name}{k + 1}": column[:, k] for k in range(column.shape[1])})
        else:
            columns[name] = column
    return pandas.DataFrame(columns, copy=False) if pandas else columns


def as_array(kind: int, items: Any, attributes: dict[str, Any]) -> Any:
    classes = list(attributes.get("class", ()))
    if "factor" in classes:
        codes, pandas = np.where(items == NA, -1, items - 1), import_pandas()
        levels = ["NA" if level is None else level for level in attributes["levels"]]
        if pandas:
            return pandas.Categorical.from_codes(codes, levels, ordered="ordered" in classes)
        return np.array([*levels, None], object)[codes]
    if kind in (LOGICAL, INTEGER):
        missing = items == NA
        if not missing.any():
            items = items.astype(bool if kind == LOGICAL else np.int64)
        elif kind == LOGICAL and "dim" not in attributes and import_pandas():
            return import_pandas().arrays.BooleanArray(items != 0, missing)
        else:
            items = np.where(missing, np.nan, items)
    if "Date" in classes or "POSIXct" in classes:
        items = np.round(items * (86400e6 if "Date" in classes else 1e6)).astype("M8[us]")
    return items.reshape(attributes["dim"].astype(int), order="F") if "dim" in attributes else items
