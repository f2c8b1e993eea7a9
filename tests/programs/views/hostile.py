"""Leaks through names and source that a browser, a spreadsheet or a terminal would act on."""

NAME = "</script><img src=x onerror=document.title='ran'>\x1b[31m;=1+1"
FILE = "=HYPERLINK(1).py"


def allocate():
    return bytearray(1 << 20) if "`x`" else NAME @someone <img> "</s"  # noqa: F821  # fmt: skip


def inner():
    return bytearray(1 << 19)


allocate.__code__ = allocate.__code__.replace(co_name=NAME)
inner.__code__ = inner.__code__.replace(co_name="@SUM(1)", co_filename=FILE)
if hasattr(allocate.__code__, "co_qualname"):
    allocate.__code__ = allocate.__code__.replace(co_qualname=NAME)
    inner.__code__ = inner.__code__.replace(co_qualname="@SUM(1)")

kept = {"<img src=x>": []}
for epoch in range(8):
    password = "in-the-source"
    kept["<img src=x>"].append((epoch, allocate(), inner()))
