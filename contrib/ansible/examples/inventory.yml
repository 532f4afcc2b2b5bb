---
# With an inventory of your own, make your groups the children of these three.
slurm_cluster:  # every machine that has a slurm.conf
  hosts:
    login01:
    cpu[01:40]:
  children:
    slurm_controller:
      hosts:
        head01:
    slurm_gpu:
      hosts:
        gpu[01:20]:
