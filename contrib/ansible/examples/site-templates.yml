---
# An example of slurm_mig_prolog_slurm_files, for a site that templates Slurm's files. It runs on
# every host, after each batch. The templates use two variables of each GPU node, as in:
#
#   NodeName={{ node }} CPUs=64 Gres={{ hostvars[node].slurm_mig_prolog_gres | default('gpu:4') }}
#   {{ hostvars[node].slurm_mig_prolog_gres_conf | default([your_usual_line]) | join('\n') }}

- name: Store the new lines in the inventory, so that later runs of the templates keep them
  when: inventory_hostname in slurm_mig_prolog_changed_hosts
  delegate_to: localhost
  become: false
  block:
    - name: Create the host's directory
      ansible.builtin.file:
        path: "{{ inventory_dir }}/host_vars/{{ inventory_hostname }}"
        state: directory
        mode: "0755"

    - name: Write its variables
      ansible.builtin.copy:
        dest: "{{ inventory_dir }}/host_vars/{{ inventory_hostname }}/slices.yml"
        content: "{{ slices | to_nice_yaml(width=1000) }}"
        mode: "0644"
      vars:
        slices:
          slurm_mig_prolog_gres: "{{ slurm_mig_prolog_gres }}"
          slurm_mig_prolog_gres_conf: "{{ slurm_mig_prolog_gres_conf }}"

- name: Write Slurm's files
  ansible.builtin.template:
    src: "{{ inventory_dir }}/templates/{{ item }}.j2"
    dest: /etc/slurm/{{ item }}
    mode: "0644"
  loop:
    - gres.conf
    - slurm.conf
