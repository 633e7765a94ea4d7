"""The processor that kernels are compiled for: this machine's, unless Numba's own variables name another."""

import os

from llvmlite import binding

NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "" if NAME == "generic" else binding.get_host_cpu_features().flatten())
TRIPLE = binding.get_process_triple()


def target_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(TRIPLE).create_target_machine(NAME, FEATURES, opt=3, jit=True)
