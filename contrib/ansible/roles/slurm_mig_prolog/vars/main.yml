---
# Values that the tasks share. They are no settings.

slurm_mig_prolog_wheel_path: "{{ slurm_mig_prolog_wheel | expanduser | realpath }}"
slurm_mig_prolog_release: "{{ slurm_mig_prolog_prefix }}-{{ slurm_mig_prolog_wheel_file.stat.checksum[:10] }}"
slurm_mig_prolog_contrib: "{{ slurm_mig_prolog_release }}/share/slurm-mig-prolog/contrib"

slurm_mig_prolog_snapshots_path: "{{ slurm_mig_prolog_snapshots | expanduser | realpath }}"

slurm_mig_prolog_layout_path: "{{ slurm_mig_prolog_layout | expanduser | realpath }}"
slurm_mig_prolog_layout_file: >-
  {{ slurm_mig_prolog_layout_path
     ~ ('/' ~ slurm_mig_prolog_node_name ~ '.yaml' if slurm_mig_prolog_layout_path is directory else '') }}
slurm_mig_prolog_layout_on_node: /run/mig-resolve-new-layout.yaml
slurm_mig_prolog_reslice: >-
  {{ [slurm_mig_prolog_command, 'reslice', slurm_mig_prolog_layout_on_node, '--json']
     + slurm_mig_prolog_reslice_options }}
slurm_mig_prolog_merge: >-
  {{ [slurm_mig_prolog_command, 'merge', '-', '--json']
     + (['--slurm-conf', slurm_mig_prolog_slurm_conf] if slurm_mig_prolog_slurm_conf else []) }}
