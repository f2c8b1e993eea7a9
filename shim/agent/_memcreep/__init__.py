"""The agent: marks the training loop's iterations, and finds what holds memory.

It runs inside the watched program on CPython 3.7 and later. It imports only modules that are built in or that the
interpreter has loaded anyway, and never a framework. Names that exist only for the type checker stay behind
`TYPE_CHECKING`.
"""
