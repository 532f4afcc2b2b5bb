---
# ansible-playbook -i INVENTORY check.yml
- name: Check all GPU nodes
  hosts: slurm_gpu
  become: true
  gather_facts: false
  tasks:
    - name: Collect snapshots and check them
      ansible.builtin.import_role:
        name: slurm_mig_prolog
        tasks_from: check
