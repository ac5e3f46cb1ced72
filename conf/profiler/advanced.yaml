# @package trainer
# Python's cProfile, for each of Lightning's hooks.
profiler: advanced
