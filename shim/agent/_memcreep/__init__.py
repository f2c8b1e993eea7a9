"""The agent: reports the job's loops, and finds what holds memory.

It runs inside the watched program on CPython 3.7 and later, and is entered only through `native.enter` or the shim's
own use of that entry. It imports only its own modules and the copies that `boot.py` lists, and never a framework. Names
that exist only for the type checker stay behind `TYPE_CHECKING`.
"""
