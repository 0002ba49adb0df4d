"""The processor that code is made for, and LLVM, which makes it."""

from __future__ import annotations

import ctypes
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

_C_FUNCTIONS = "malloc free memcpy memmove memset".split()
# LLVM also calls some of these by itself, where the processor has no instruction.
_C_MATHS = [name + end for name in "sin cos pow atan2 fmod floor ceil trunc rint fma".split() for end in ("", "f")]


@dataclass(frozen=True)
class Machine:
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_masks: bool
    """Whether loads and stores of part of a vector are single instructions."""

    def lanes(self, dtype: str = "float32") -> int:
        return self.vector_bytes // (8 if dtype == "float64" else 4)


X86_LEVELS = {
    "baseline": Machine("x86-64", "", 16, 16, has_masks=False),
    "avx2": Machine("x86-64-v3", "", 32, 16, has_masks=True),
    "avx512": Machine("x86-64-v4", "-prefer-256-bit", 64, 32, has_masks=True),
}


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in _C_FUNCTIONS + _C_MATHS:
        binding.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return binding


@cache
def obstacle() -> str | None:
    """Why no code can be generated here, if that is so. It imports LLVM."""
    if platform.machine().lower() not in ("x86_64", "amd64", "aarch64", "arm64"):
        return f"there is no code generator for {platform.machine()}"
    try:
        _llvm().check_jit_execution()
    except ImportError:
        return "llvmlite is not installed"
    except OSError as error:
        return f"this system does not allow it ({error})"
    return None


@cache
def host() -> Machine:
    llvm = _llvm()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if platform.machine().lower() in ("aarch64", "arm64"):
        return Machine(cpu, features.flatten(), 16, 32, has_masks=False)
    if all(features.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq")):
        return Machine(cpu, features.flatten() + ",-prefer-256-bit", 64, 32, has_masks=True)
    if features.get("avx2"):
        return Machine(cpu, features.flatten(), 32, 16, has_masks=True)
    return Machine(cpu, features.flatten(), 16, 16, has_masks=False)


class Library:
    """Compiled functions, which live as long as this object."""

    def __init__(self, text: str, names: Iterable[str], machine: Machine) -> None:
        llvm = _llvm()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        generator = target.create_target_machine(machine.cpu, machine.features, opt=1, jit=True)
        self._context = llvm.create_context()  # LLVM's global one would keep every constant for ever.
        module = llvm.parse_assembly(text, self._context)
        module.triple, module.data_layout = generator.triple, str(generator.target_data)
        module.verify()
        # The text is vectorized and tiled already, so it needs only its variables put into registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options()))
        self._engine = llvm.create_mcjit_compiler(module, generator)
        self._engine.finalize_object()
        self.addresses: dict[str, int] = {name: self._engine.get_function_address(name) for name in names}

    def __del__(self) -> None:
        if engine := vars(self).pop("_engine", None):
            engine.close()  # Before its context.
