---
- name: Copy the layout to /run
  ansible.builtin.copy:
    src: "{{ slurm_mig_prolog_layout_file }}"
    dest: "{{ slurm_mig_prolog_layout_on_node }}"
    mode: "0644"
  check_mode: false
  changed_when: false
  diff: false

- name: Ask for the plan
  ansible.builtin.command:
    argv: "{{ slurm_mig_prolog_reslice + ['--dry-run'] }}"
  check_mode: false
  changed_when: false
  register: slurm_mig_prolog_dry_run

- name: Keep the plan
  ansible.builtin.set_fact:
    slurm_mig_prolog_plan: "{{ slurm_mig_prolog_dry_run.stdout | from_json }}"

- name: Show the plan
  ansible.builtin.debug:
    msg:
      old_gres: "{{ slurm_mig_prolog_plan.old_gres }}"
      new_gres: "{{ slurm_mig_prolog_plan.gres }}"
      steps: "{{ slurm_mig_prolog_plan.steps }}"
      warnings: "{{ slurm_mig_prolog_plan.warnings }}"
  changed_when: ansible_check_mode
  when: slurm_mig_prolog_plan.steps | length > 0
