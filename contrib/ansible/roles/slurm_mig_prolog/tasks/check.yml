---
- name: Take a snapshot
  ansible.builtin.command:
    argv: ["{{ slurm_mig_prolog_command }}", snapshot]
  check_mode: false
  changed_when: false
  register: slurm_mig_prolog_snapshot

- name: Create the directory for the snapshots  # noqa: run-once
  ansible.builtin.file:  # noqa: risky-file-permissions
    path: "{{ slurm_mig_prolog_snapshots_path }}"
    state: directory
  delegate_to: localhost
  become: false
  run_once: true
  check_mode: false
  changed_when: false

- name: Keep it on Ansible's machine
  ansible.builtin.copy:
    content: "{{ slurm_mig_prolog_snapshot.stdout }}\n"
    dest: "{{ slurm_mig_prolog_snapshots_path }}/{{ slurm_mig_prolog_node_name }}.json"
    mode: "0600"
  delegate_to: localhost
  become: false
  check_mode: false
  changed_when: false
  diff: false
  register: slurm_mig_prolog_kept

- name: Check them together, on one node
  when: inventory_hostname == ansible_play_hosts[0]
  check_mode: false
  block:
    - name: Pack the snapshots of this run
      ansible.builtin.shell:  # noqa: command-instead-of-module
        cmd: set -o pipefail; tar --create --gzip --verbatim-files-from --files-from=- | base64
        executable: /bin/bash
        chdir: "{{ slurm_mig_prolog_snapshots_path }}"
        stdin: |
          {% for host in ansible_play_hosts %}
          {{ hostvars[host].slurm_mig_prolog_kept.dest | basename }}
          {% endfor %}
        stdin_add_newline: false
      delegate_to: localhost
      become: false
      changed_when: false
      register: slurm_mig_prolog_packed

    - name: Run mig-resolve check
      ansible.builtin.shell:
        cmd: |
          set -eo pipefail
          directory=$(mktemp -d)
          trap 'rm -r "$directory"' EXIT
          cd "$directory"
          base64 --decode | tar --extract --gzip --no-same-owner
          {{ ([slurm_mig_prolog_command, 'check'] + slurm_mig_prolog_check_options) | map('quote') | join(' ') }} *.json
        executable: /bin/bash
        stdin: "{{ slurm_mig_prolog_packed.stdout }}"
      changed_when: false
      failed_when: not slurm_mig_prolog_check.stdout
      register: slurm_mig_prolog_check

    - name: Show the findings
      ansible.builtin.debug:
        msg: "{{ slurm_mig_prolog_check.stdout_lines + slurm_mig_prolog_check.stderr_lines }}"

    - name: Fail on errors
      ansible.builtin.fail:
        msg: A node has an error, or could not be checked. See the findings above.
      when: slurm_mig_prolog_check.rc > 1
