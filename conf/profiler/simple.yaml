# @package trainer
profiler: simple
