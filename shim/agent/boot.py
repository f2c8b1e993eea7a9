"""Runs as the built-in module `sitecustomize`: starts the agent, then gives way to the real `sitecustomize`."""

import sys
from _frozen_importlib import BuiltinImporter, ModuleSpec, module_from_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

    from _memcreep import native


class EmbeddedFinder:
    """Serves the agent's modules. It comes last, so an installed `memcreep` package wins over the stand-in."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        package, _, rest = ("_memcreep.public" if name == "memcreep" else name).partition(".")
        if package == "_memcreep":
            stem = rest.replace(".", "/")
            for file in (stem, f"{stem}/__init__".lstrip("/")):
                if native.source(file) is not None:
                    return ModuleSpec(name, self, loader_state=file, is_package=file != stem)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__
        file = module.__spec__.loader_state
        # The import would cost time and show in `sys.modules`, so the feature's flag is passed instead.
        postponed_annotations = 0x1000000 if sys.version_info >= (3, 8) else 0x100000
        source = (native.source(file) or "").replace("from __future__ import annotations", "", 1)
        exec(compile(source, f"<memcreep>/{file}.py", "exec", postponed_annotations, True), vars(module))

    def invalidate_caches(self) -> None:
        pass


def start_agent() -> None:
    sys.meta_path.append(EmbeddedFinder())
    sys.modules["_memcreep.native"] = native
    try:
        from _memcreep.start import start

        start()
    except Exception as error:
        native.note(f"memcreep's Python agent failed to start: {error!r}".encode(errors="replace"))


def import_real_sitecustomize() -> None:
    name = "sitecustomize"
    for finder in sys.meta_path:
        spec = finder is not BuiltinImporter and hasattr(finder, "find_spec") and finder.find_spec(name, None)
        if spec and spec.loader:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            return
    raise ModuleNotFoundError(f"No module named {name!r}", name=name)


if native is not None:
    start_agent()
import_real_sitecustomize()
