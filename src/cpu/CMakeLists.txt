# Defines strided_cpu.
