---
# "mig-resolve reslice" does the work. It runs twice if it stops for Slurm's files.

- name: Drain, wait for the jobs, and change the slices
  ansible.builtin.command:
    argv: "{{ slurm_mig_prolog_reslice + ['--yes', '--no-wait'] }}"
  register: slurm_mig_prolog_run
  until: stopped_for != 'jobs'
  delay: "{{ slurm_mig_prolog_poll_seconds }}"
  retries: "{{ (slurm_mig_prolog_wait_days | float * 86400 / slurm_mig_prolog_poll_seconds | int) | int }}"
  changed_when: true
  failed_when: slurm_mig_prolog_run.rc != 0 and stopped_for not in ['jobs', 'files', 'reload']
  vars:
    stopped_for: "{{ (slurm_mig_prolog_run.stdout | default('{}', true) | from_json).stopped_for | default(none) }}"
  when: inventory_hostname in slurm_mig_prolog_batch

- name: Keep each node's report
  ansible.builtin.set_fact:
    slurm_mig_prolog_report: "{{ slurm_mig_prolog_run.stdout | from_json }}"
  when: inventory_hostname in slurm_mig_prolog_batch

- name: List the nodes that wait for Slurm's files or for slurmctld  # noqa: run-once
  ansible.builtin.set_fact:
    slurm_mig_prolog_waiting_hosts: >-
      {{ batch | selectattr('slurm_mig_prolog_report.stopped_for') | map(attribute='inventory_hostname') | list }}
    slurm_mig_prolog_changed_hosts: >-
      {{ batch | selectattr('slurm_mig_prolog_report.stopped_for', 'eq', 'files')
         | map(attribute='inventory_hostname') | list }}
    slurm_mig_prolog_reports: "{{ batch | map(attribute='slurm_mig_prolog_report') | list }}"
  vars:
    batch: "{{ slurm_mig_prolog_batch | map('extract', hostvars) | list }}"
  run_once: true

- name: Bring Slurm up to date, and resume the nodes
  ansible.builtin.include_tasks: reslice_finish.yml
  when: slurm_mig_prolog_waiting_hosts | length > 0
