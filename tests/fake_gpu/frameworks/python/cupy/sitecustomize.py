"""Points CuPy at the fake runtime. It calls a static copy of the real one, which refuses the fake driver."""

import ctypes
import importlib.machinery

fake = ctypes.CDLL("libcudart-fake.so")
execute = importlib.machinery.ExtensionFileLoader.exec_module


def execute_and_redirect(loader, module):
    if module.__name__ == "cupy_backends.cuda.api.runtime" and hasattr(fake, "redirect_static_runtime"):
        fake.redirect_static_runtime()  # CuPy 13 holds the runtime itself.
    execute(loader, module)
    if module.__name__ == "cuda.bindings.cyruntime":  # CuPy 14 imports its functions from here.
        for name, capsule in module.__pyx_capi__.items():
            function = getattr(fake, f"{name}_v2", None) or getattr(fake, name, None)
            if function:
                ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), function)


importlib.machinery.ExtensionFileLoader.exec_module = execute_and_redirect
