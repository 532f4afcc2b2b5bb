---
# Every node is planned before the first is drained, so a bad layout stops the run at once.

- name: Refuse to change only some copies of Slurm's files
  ansible.builtin.assert:
    that: ansible_limit | default('') | split(',') | reject('match', '!|$') | list == []
    fail_msg: >-
      Choose nodes with -e slurm_mig_prolog_nodes=PATTERN. --limit may only leave out hosts
      that are down, as in --limit '!gpu07', and these need the new files before they come back.
    quiet: true
  when: slurm_mig_prolog_slurm_files | length > 0

- name: See that every host that has Slurm's files answers
  ansible.builtin.command:
    argv: "{{ slurm_mig_prolog_merge if slurm_mig_prolog_slurm_files == 'merge' else ['cat'] }}"
    stdin: "[]"
  check_mode: false
  changed_when: false
  when: slurm_mig_prolog_slurm_files | length > 0

- name: Find your own task file
  ansible.builtin.assert:
    that: slurm_mig_prolog_slurm_files | expanduser | realpath is file
    fail_msg: slurm_mig_prolog_slurm_files must be "merge", or the path of a task file.
    quiet: true
  when: slurm_mig_prolog_slurm_files not in ['', 'merge']

- name: Plan each node that has a layout
  ansible.builtin.include_tasks: reslice_plan.yml
  when:
    - slurm_mig_prolog_layout | length > 0
    - inventory_hostname in query('ansible.builtin.inventory_hostnames', slurm_mig_prolog_nodes)
    - slurm_mig_prolog_layout_file is exists or slurm_mig_prolog_layout_path is not directory

- name: List the nodes that need a change  # noqa: run-once
  ansible.builtin.set_fact:
    slurm_mig_prolog_planned: "{{ planned | map(attribute='inventory_hostname') | list }}"
    slurm_mig_prolog_to_reslice: >-
      {{ planned | selectattr('slurm_mig_prolog_plan.steps') | map(attribute='inventory_hostname') | list }}
  vars:
    planned: "{{ ansible_play_hosts | map('extract', hostvars) | selectattr('slurm_mig_prolog_plan', 'defined') | list }}"
  run_once: true

- name: Require the controller of a Slurm before 23.11, which needs a restart
  ansible.builtin.assert:
    that: groups.slurm_controller | default([]) | intersect(ansible_play_hosts) | length > 0
    fail_msg: Put the host of slurmctld in the groups slurm_controller and slurm_cluster.
    quiet: true
  when: inventory_hostname in slurm_mig_prolog_to_reslice[:1] and slurm_mig_prolog_plan.reload == 'restart'

- name: Require a layout  # noqa: run-once
  ansible.builtin.assert:
    that: slurm_mig_prolog_planned | length > 0
    fail_msg: No node has a layout. Set slurm_mig_prolog_layout to a file, or to a directory with NODE.yaml.
    success_msg: >-
      Nodes with a layout: {{ slurm_mig_prolog_planned | length }}.
      To reslice: {{ slurm_mig_prolog_to_reslice | join(', ') or 'none' }}.
  run_once: true

- name: Reslice them in batches
  ansible.builtin.include_tasks: reslice_batch.yml
  loop: "{{ slurm_mig_prolog_to_reslice | batch([slurm_mig_prolog_batch_size | int, 1] | max) | list }}"
  loop_control:
    loop_var: slurm_mig_prolog_batch
  when: not ansible_check_mode
