---
# A relative path on Ansible's own machine starts at the directory where you run ansible-playbook.

# The link that slurm.conf names. Each release has a directory beside it.
slurm_mig_prolog_prefix: /opt/mig
# If you install the .deb or the RPM yourself, this is /usr/bin/mig-resolve.
slurm_mig_prolog_command: "{{ slurm_mig_prolog_prefix }}/bin/mig-resolve"
# The host's name in slurm.conf. Its snapshot and its layout are named after it.
slurm_mig_prolog_node_name: "{{ inventory_hostname_short }}"

# install.yml

# The wheel, on Ansible's machine. Build it with: pip wheel --no-deps .
slurm_mig_prolog_wheel: ""
slurm_mig_prolog_python: /usr/bin/python3
# For the dependencies. Without a network: [--no-index, --find-links, /apps/wheels]
slurm_mig_prolog_pip_options: []
# The whole of mig-resolve.conf, such as {Mode: log, JobFiles: [jobstats]}. With null, the file stays as it is.
slurm_mig_prolog_settings: null
slurm_mig_prolog_units: >-
  {{ ['mig-resolve-layout', 'mig-resolve-caps', 'mig-resolve-check'] if 'slurm_gpu' in group_names else [] }}
# The SPANK plugin needs make, a C compiler and Slurm's headers. You add its lines to plugstack.conf.
slurm_mig_prolog_spank: false
slurm_mig_prolog_spank_directory: /usr/local/lib/slurm
slurm_mig_prolog_spank_make_options: []

# check.yml

# A directory on Ansible's machine. It gets NODE.json for each node.
slurm_mig_prolog_snapshots: snapshots
slurm_mig_prolog_check_options: []

# reslice.yml

# A layout file on Ansible's machine, or a directory with NODE.yaml. A node without one stays as it is.
slurm_mig_prolog_layout: ""
# A host pattern, such as gpu01 or slurm_gpu:!gpu07.
slurm_mig_prolog_nodes: slurm_gpu
# How many nodes are out of service at a time.
slurm_mig_prolog_batch_size: 2
# If each node has a gres.conf of its own, add: --gres-conf, /etc/slurm/gres.conf
slurm_mig_prolog_reslice_options: [--selftest]
# What changes slurm.conf and gres.conf on this host: "merge", or the path of your own task file.
# If no host has either, the playbook prints the lines and stops.
slurm_mig_prolog_slurm_files: ""
# For "merge", on a host where slurm.conf is in an unusual place and no slurmd tells of it.
slurm_mig_prolog_slurm_conf: ""
slurm_mig_prolog_poll_seconds: 30
slurm_mig_prolog_wait_days: 14
# Only Slurm before 23.11 needs these.
slurm_mig_prolog_restart_slurmd: systemctl restart slurmd
slurm_mig_prolog_restart_slurmctld: systemctl restart slurmctld
