"""Lets JAX try its CUDA backend, which it skips on a machine without NVIDIA's device files.

JAX imports every module of the namespace package `jax_plugins` before it chooses a backend.
"""

import importlib


def initialize() -> None:
    hardware = importlib.import_module("jax._src.hardware_utils")
    vars(hardware)["has_visible_nvidia_gpu"] = lambda: True
