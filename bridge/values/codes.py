"""Codes that people read out and type."""

import re
import secrets

# Crockford's alphabet, whose look-alikes are read as what was meant. Each character is 5 bits.
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_LOOK_ALIKES = str.maketrans("OIL", "011")


def new_code(length: int) -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(length))


def show_code(code: str) -> str:
    half = len(code) // 2
    return f"{code[:half]}-{code[half:]}"


def read_code(typed: str) -> str:
    return re.sub(r"[\W_]", "", typed).upper().translate(_LOOK_ALIKES)
