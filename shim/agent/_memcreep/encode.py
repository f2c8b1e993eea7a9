"""Writes JSON. Importing `json` could load the user's module of that name, and would show in `sys.modules`."""

from __future__ import annotations

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}
_ESCAPES.update(dict.fromkeys(range(0xD800, 0xE000), "\ufffd"))


def encode(value: object) -> bytes:
    return _text(value).encode()


def _text(value: object) -> str:
    if isinstance(value, str):
        return f'"{str.translate(value, _ESCAPES)}"'
    if isinstance(value, dict):
        return "{" + ",".join([f"{_text(key)}:{_text(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(_text, value)) + "]"
    return "null" if value is None else str(value).lower()
