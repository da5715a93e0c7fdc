"""The table of error codes: the class and the meaning of each."""

from . import constants

LARGEST = 2**31 - 1


def class_of(code: int) -> int:
    return code


def string_of(code: int) -> str:
    return next((n for n, v in vars(constants).items() if n[:4] == "ERR_" and v == code), "")
