---
- name: Edit slurm.conf and gres.conf
  ansible.builtin.command:
    argv: "{{ slurm_mig_prolog_merge }}"
    stdin: "{{ slurm_mig_prolog_reports | to_json }}"
  register: slurm_mig_prolog_merged
  # On a shared file system, another host may have changed the files first.
  until: "'changed just now' not in slurm_mig_prolog_merged.stderr"
  retries: 2
  delay: 1
  changed_when: slurm_mig_prolog_merged.rc == 0 and (slurm_mig_prolog_merged.stdout | from_json).changed | length > 0
