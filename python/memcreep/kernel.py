"""Installs and starts the Jupyter kernel. `memcreep install-kernel` and the kernel's specification run this module."""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile

from memcreep import _cli


def install(name: str, prefix: str | None = None) -> None:
    importlib.import_module("ipykernel")
    manager = importlib.import_module("jupyter_client.kernelspec").KernelSpecManager()
    specification = {
        "argv": [sys.executable, "-m", "memcreep.kernel", "start", "-f", "{connection_file}"],
        "display_name": f"Python ({name})",
        "language": "python",
    }
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with open(os.path.join(folder, "kernel.json"), "w") as stream:
            json.dump(specification, stream, indent=1)
        place = manager.install_kernel_spec(folder, name, user=prefix is None, prefix=prefix)
    print(f'Installed in {place}. Choose the kernel "Python ({name})", and run %memcreep in a cell.')


def start(arguments: list[str]) -> None:
    """Becomes the kernel, so that Jupyter's interrupts and restarts reach it directly."""
    preloads = [_cli.run("lib-path").stdout.strip(), os.environ.get("LD_PRELOAD", "")]
    added = {
        "LD_PRELOAD": ":".join(filter(None, preloads)),
        "MEMCREEP_OUT": tempfile.mkdtemp(prefix="memcreep-kernel-"),
    }
    command = [sys.executable, "-m", "ipykernel_launcher", "--ext=memcreep.notebook", *arguments]
    os.execve(sys.executable, command, {**os.environ, **added})


if __name__ == "__main__":
    try:
        if sys.argv[1:2] == ["install"]:
            install(*sys.argv[2:])
        else:
            start(sys.argv[2:])
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"memcreep: {error}")
