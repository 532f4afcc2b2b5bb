---
- name: Change Slurm's files
  when: slurm_mig_prolog_changed_hosts | length > 0
  block:
    - name: Offer the new lines as variables
      ansible.builtin.set_fact:
        slurm_mig_prolog_gres: "{{ slurm_mig_prolog_report.gres }}"
        slurm_mig_prolog_gres_conf: "{{ slurm_mig_prolog_report.gres_conf }}"
      when: inventory_hostname in slurm_mig_prolog_changed_hosts

    - name: Show the new lines
      ansible.builtin.debug:
        msg: "{{ slurm_mig_prolog_report.lines }}"
      when: inventory_hostname in slurm_mig_prolog_changed_hosts

    - name: Stop if Slurm's files are yours to edit  # noqa: run-once
      ansible.builtin.assert:
        that: >-
          slurm_mig_prolog_slurm_files | length > 0
          or ansible_play_hosts | map('extract', hostvars) | selectattr('slurm_mig_prolog_slurm_files', 'defined')
          | selectattr('slurm_mig_prolog_slurm_files') | list | length > 0
        fail_msg: >-
          {{ slurm_mig_prolog_changed_hosts | join(', ') }}:
          {{ (slurm_mig_prolog_reports | selectattr('next') | first).next }}.
          Or set slurm_mig_prolog_slurm_files, and the playbook does that.
        quiet: true
      run_once: true

    - name: Run the tasks that change the files
      ansible.builtin.include_tasks:
        file: >-
          {{ 'merge.yml' if slurm_mig_prolog_slurm_files == 'merge'
             else slurm_mig_prolog_slurm_files | expanduser | realpath }}
      when: slurm_mig_prolog_slurm_files | length > 0

- name: Reconfigure Slurm
  ansible.builtin.command: scontrol reconfigure
  changed_when: true
  when: inventory_hostname == slurm_mig_prolog_waiting_hosts[0]

- name: Restart the daemons of a Slurm before 23.11
  when: slurm_mig_prolog_reports[0].reload == 'restart'
  block:
    # Not on the nodes in service, where a job may be starting.
    - name: Restart slurmd on the drained nodes
      ansible.builtin.command: "{{ slurm_mig_prolog_restart_slurmd }}"
      changed_when: true
      when: inventory_hostname in slurm_mig_prolog_waiting_hosts

    - name: Restart slurmctld
      ansible.builtin.command: "{{ slurm_mig_prolog_restart_slurmctld }}"
      changed_when: true
      when: "'slurm_controller' in group_names"

# Under a configless Slurm, the new files take a moment to arrive.
- name: Check, test and resume
  ansible.builtin.command:
    argv: "{{ slurm_mig_prolog_reslice + ['--yes'] }}"
  register: slurm_mig_prolog_run
  until: (slurm_mig_prolog_run.stdout | default('{}', true) | from_json).stopped_for | default('') not in ['', 'files']
  retries: 3
  delay: 5
  changed_when: true
  when: inventory_hostname in slurm_mig_prolog_waiting_hosts

- name: Show what reslice said, such as the warnings of its check
  ansible.builtin.debug:
    msg: "{{ slurm_mig_prolog_run.stderr_lines }}"
  when: inventory_hostname in slurm_mig_prolog_waiting_hosts
