# @package trainer
profiler: advanced
