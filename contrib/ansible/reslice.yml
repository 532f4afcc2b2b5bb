---
# ansible-playbook -i INVENTORY reslice.yml -e slurm_mig_prolog_layout=FILE_OR_DIRECTORY
# It runs on the whole cluster, because every copy of Slurm's files must follow each batch of nodes.
- name: Give the GPU nodes their layouts, a few at a time
  hosts: slurm_cluster
  become: true
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Plan and reslice
      ansible.builtin.import_role:
        name: slurm_mig_prolog
        tasks_from: reslice
