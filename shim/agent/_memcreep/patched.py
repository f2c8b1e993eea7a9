"""Under `memcreep fix --try`, gives Python the code of a patched copy in place of a file's own.

No file of the user's changes. The loader has cached the file's own bytecode by then, so that stays as it is too.
"""

from __future__ import annotations

from _frozen_importlib_external import decode_source

from _memcreep import origins, syntax

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType


def code_for(code: CodeType) -> CodeType:
    file = code.co_filename
    copy, source = origins.patched_copy(file), origins.read_source(file)
    patched: CodeType | None = syntax.compile_quietly(source, file) if copy and source else None
    if not patched or not source:
        return code
    # Tracebacks and compilers such as TorchScript read the source there. An entry without a time is never refreshed.
    import linecache

    linecache.cache[file] = (len(source), None, [line + "\n" for line in decode_source(source).split("\n")], file)
    open(f"{copy}.used", "ab").close()
    return patched
