# @package trainer
profiler: pytorch
