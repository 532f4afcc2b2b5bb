---
# ansible-playbook -i INVENTORY install.yml -e slurm_mig_prolog_wheel=FILE
- name: Install or upgrade slurm-mig-prolog
  hosts: slurm_cluster
  become: true
  gather_facts: false
  roles:
    - slurm_mig_prolog
