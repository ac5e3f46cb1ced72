defaults:
  - default

strategy: ddp
devices: auto  # Every GPU of the node. Under torchrun, and on CPU, one for each process started.
num_nodes: auto  # As many as srun or torchrun started; otherwise 1.
