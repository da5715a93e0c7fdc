"""The predefined datatypes."""

from __future__ import annotations

from ..._data.predefined import C_CODES, CODES, FORTRAN_CODES, NAMED
from ..handle import predefine
from .datatype import CONSTANTS, Datatype

__all__ = [
    "AINT",
    "BFLOAT16_T",
    "BOOL",
    "BYTE",
    "CHAR",
    "CHARACTER",
    "COMPLEX",
    "COMPLEX4",
    "COMPLEX8",
    "COMPLEX16",
    "COMPLEX32",
    "COUNT",
    "CXX_BOOL",
    "CXX_DOUBLE_COMPLEX",
    "CXX_FLOAT_COMPLEX",
    "CXX_LONG_DOUBLE_COMPLEX",
    "C_BOOL",
    "C_COMPLEX",
    "C_DOUBLE_COMPLEX",
    "C_FLOAT_COMPLEX",
    "C_LONG_DOUBLE_COMPLEX",
    "DATATYPE_NULL",
    "DOUBLE",
    "DOUBLE_COMPLEX",
    "DOUBLE_INT",
    "DOUBLE_PRECISION",
    "FLOAT",
    "FLOAT16_T",
    "FLOAT32_T",
    "FLOAT64_T",
    "FLOAT_INT",
    "F_BOOL",
    "F_COMPLEX",
    "F_DOUBLE",
    "F_DOUBLE_COMPLEX",
    "F_FLOAT",
    "F_FLOAT_COMPLEX",
    "F_INT",
    "INT",
    "INT8_T",
    "INT16_T",
    "INT32_T",
    "INT64_T",
    "INTEGER",
    "INTEGER1",
    "INTEGER2",
    "INTEGER4",
    "INTEGER8",
    "INTEGER16",
    "INT_INT",
    "LOGICAL",
    "LOGICAL1",
    "LOGICAL2",
    "LOGICAL4",
    "LOGICAL8",
    "LOGICAL16",
    "LONG",
    "LONG_DOUBLE",
    "LONG_DOUBLE_INT",
    "LONG_INT",
    "LONG_LONG",
    "OFFSET",
    "PACKED",
    "REAL",
    "REAL2",
    "REAL4",
    "REAL8",
    "REAL16",
    "SHORT",
    "SHORT_INT",
    "SIGNED_CHAR",
    "SIGNED_INT",
    "SIGNED_LONG",
    "SIGNED_LONG_LONG",
    "SIGNED_SHORT",
    "SINT8_T",
    "SINT16_T",
    "SINT32_T",
    "SINT64_T",
    "TWOINT",
    "UINT8_T",
    "UINT16_T",
    "UINT32_T",
    "UINT64_T",
    "UNSIGNED",
    "UNSIGNED_CHAR",
    "UNSIGNED_INT",
    "UNSIGNED_LONG",
    "UNSIGNED_LONG_LONG",
    "UNSIGNED_SHORT",
    "WCHAR",
    "_typedict",
    "_typedict_c",
    "_typedict_f",
]


def _define(name: str) -> Datatype:
    state = None if name == "DATATYPE_NULL" else NAMED[name]
    CONSTANTS[state] = predefine(Datatype._of(state), name)
    return CONSTANTS[state]


DATATYPE_NULL = _define("DATATYPE_NULL")
PACKED = _define("PACKED")
BYTE = _define("BYTE")
AINT = _define("AINT")
OFFSET = _define("OFFSET")
COUNT = _define("COUNT")
CHAR = _define("CHAR")
WCHAR = _define("WCHAR")
SIGNED_CHAR = _define("SIGNED_CHAR")
SHORT = _define("SHORT")
INT = _define("INT")
LONG = _define("LONG")
LONG_LONG = _define("LONG_LONG")
UNSIGNED_CHAR = _define("UNSIGNED_CHAR")
UNSIGNED_SHORT = _define("UNSIGNED_SHORT")
UNSIGNED = _define("UNSIGNED")
UNSIGNED_LONG = _define("UNSIGNED_LONG")
UNSIGNED_LONG_LONG = _define("UNSIGNED_LONG_LONG")
FLOAT = _define("FLOAT")
DOUBLE = _define("DOUBLE")
LONG_DOUBLE = _define("LONG_DOUBLE")
C_BOOL = _define("C_BOOL")
INT8_T = _define("INT8_T")
INT16_T = _define("INT16_T")
INT32_T = _define("INT32_T")
INT64_T = _define("INT64_T")
UINT8_T = _define("UINT8_T")
UINT16_T = _define("UINT16_T")
UINT32_T = _define("UINT32_T")
UINT64_T = _define("UINT64_T")
FLOAT16_T = _define("FLOAT16_T")
BFLOAT16_T = _define("BFLOAT16_T")
C_FLOAT_COMPLEX = _define("C_FLOAT_COMPLEX")
C_DOUBLE_COMPLEX = _define("C_DOUBLE_COMPLEX")
C_LONG_DOUBLE_COMPLEX = _define("C_LONG_DOUBLE_COMPLEX")
CXX_BOOL = _define("CXX_BOOL")
CXX_FLOAT_COMPLEX = _define("CXX_FLOAT_COMPLEX")
CXX_DOUBLE_COMPLEX = _define("CXX_DOUBLE_COMPLEX")
CXX_LONG_DOUBLE_COMPLEX = _define("CXX_LONG_DOUBLE_COMPLEX")
SHORT_INT = _define("SHORT_INT")
INT_INT = _define("INT_INT")
LONG_INT = _define("LONG_INT")
FLOAT_INT = _define("FLOAT_INT")
DOUBLE_INT = _define("DOUBLE_INT")
LONG_DOUBLE_INT = _define("LONG_DOUBLE_INT")
CHARACTER = _define("CHARACTER")
LOGICAL = _define("LOGICAL")
INTEGER = _define("INTEGER")
REAL = _define("REAL")
DOUBLE_PRECISION = _define("DOUBLE_PRECISION")
COMPLEX = _define("COMPLEX")
DOUBLE_COMPLEX = _define("DOUBLE_COMPLEX")
LOGICAL1 = _define("LOGICAL1")
LOGICAL2 = _define("LOGICAL2")
LOGICAL4 = _define("LOGICAL4")
LOGICAL8 = _define("LOGICAL8")
LOGICAL16 = _define("LOGICAL16")
INTEGER1 = _define("INTEGER1")
INTEGER2 = _define("INTEGER2")
INTEGER4 = _define("INTEGER4")
INTEGER8 = _define("INTEGER8")
INTEGER16 = _define("INTEGER16")
REAL2 = _define("REAL2")
REAL4 = _define("REAL4")
REAL8 = _define("REAL8")
REAL16 = _define("REAL16")
COMPLEX4 = _define("COMPLEX4")
COMPLEX8 = _define("COMPLEX8")
COMPLEX16 = _define("COMPLEX16")
COMPLEX32 = _define("COMPLEX32")

# Other names for the same types
FLOAT32_T = FLOAT
FLOAT64_T = DOUBLE
C_COMPLEX = C_FLOAT_COMPLEX
TWOINT = INT_INT
UNSIGNED_INT = UNSIGNED
SIGNED_SHORT = SHORT
SIGNED_INT = INT
SIGNED_LONG = LONG
SIGNED_LONG_LONG = LONG_LONG
BOOL = C_BOOL
SINT8_T = INT8_T
SINT16_T = INT16_T
SINT32_T = INT32_T
SINT64_T = INT64_T
F_BOOL = LOGICAL
F_INT = INTEGER
F_FLOAT = REAL
F_DOUBLE = DOUBLE_PRECISION
F_COMPLEX = COMPLEX
F_FLOAT_COMPLEX = COMPLEX
F_DOUBLE_COMPLEX = DOUBLE_COMPLEX

_typedict = {code: CONSTANTS[state] for code, state in CODES.items()}
_typedict_c = {code: CONSTANTS[state] for code, state in C_CODES.items()}
_typedict_f = {code: CONSTANTS[state] for code, state in FORTRAN_CODES.items()}
