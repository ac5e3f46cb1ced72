# Several devices or machines, with PyTorch's DistributedDataParallel. It takes all the settings of
# `default`.
defaults:
  - default

strategy: ddp  # Lightning's strategy for sharing the work.
# How many devices on each machine. `auto` is every GPU or, under `torchrun` and on CPU, one for
# each process that was started.
devices: auto
num_nodes: auto  # How many machines. `auto` is as many as `srun` or `torchrun` started, or else 1.
