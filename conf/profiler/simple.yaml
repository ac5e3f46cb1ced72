# @package trainer
# The time spent in each of Lightning's hooks.
profiler: simple
