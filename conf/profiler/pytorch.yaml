# @package trainer
# PyTorch's profiler, which times each operator.
profiler: pytorch
