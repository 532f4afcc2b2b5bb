---
# A task may start at any moment. So each release gets a new directory, and each file is replaced in one step.

- name: Require a wheel
  ansible.builtin.assert:
    that: slurm_mig_prolog_wheel_path is file
    fail_msg: Set slurm_mig_prolog_wheel to the file that "pip wheel --no-deps ." builds.
    quiet: true

- name: Name the release after the wheel's checksum
  ansible.builtin.stat:
    path: "{{ slurm_mig_prolog_wheel_path }}"
    checksum_algorithm: sha256
  delegate_to: localhost
  become: false
  register: slurm_mig_prolog_wheel_file

- name: Copy the wheel
  ansible.builtin.copy:
    src: "{{ slurm_mig_prolog_wheel_path }}"
    dest: "{{ slurm_mig_prolog_release }}/"
    mode: "0644"
    directory_mode: "0755"
  diff: false

- name: Install the release, and try it as a user
  ansible.builtin.shell:
    cmd: |
      set -e
      umask 022
      cd {{ slurm_mig_prolog_release | quote }}
      {{ slurm_mig_prolog_python | quote }} -m venv .
      bin/pip install --force-reinstall {{ slurm_mig_prolog_pip_options | map('quote') | join(' ') }} ./*.whl
      runuser -u nobody -- bin/mig-resolve --version
      touch installed
    creates: "{{ slurm_mig_prolog_release }}/installed"
  register: slurm_mig_prolog_installing

- name: Write the settings
  when: slurm_mig_prolog_settings is not none
  block:
    - name: Create their directory
      ansible.builtin.file:
        path: /etc/mig-resolve
        state: directory
        mode: "0755"

    - name: Write mig-resolve.conf
      ansible.builtin.template:
        src: mig-resolve.conf.j2
        dest: /etc/mig-resolve/mig-resolve.conf
        mode: "0644"
        validate: >-
          {{ slurm_mig_prolog_release | quote }}/bin/python -I -c
          "import sys, slurm_mig_prolog.settings as settings;
          sys.exit(' '.join(settings.parse_settings(open(sys.argv[1]).read()).messages) or 0)" %s

- name: Switch to the release
  ansible.builtin.file:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    state: link
    follow: false
    force: "{{ ansible_check_mode }}"  # The release may not be there yet.
  loop:
    - {src: "{{ slurm_mig_prolog_release }}", dest: "{{ slurm_mig_prolog_prefix }}"}
    - {src: "{{ slurm_mig_prolog_prefix }}/bin/mig-resolve", dest: /usr/local/bin/mig-resolve}

- name: Install what the release brings
  when: not (ansible_check_mode and slurm_mig_prolog_installing is changed)
  block:
    - name: Copy the units
      ansible.builtin.copy:
        src: "{{ slurm_mig_prolog_contrib }}/systemd/{{ item }}.service"
        remote_src: true
        dest: /etc/systemd/system/
        mode: "0644"
      loop: "{{ slurm_mig_prolog_units }}"
      register: slurm_mig_prolog_copied_units

    # This also reloads systemd, and works in an image where none runs.
    - name: Enable each unit that is new, changed or disabled
      ansible.builtin.command:  # noqa: command-instead-of-module
        argv: [systemctl, enable, "{{ item.item }}"]
        creates: "{{ omit if item is changed else '/etc/systemd/system/*.wants/' ~ item.item ~ '.service' }}"
      loop: "{{ slurm_mig_prolog_copied_units.results }}"
      loop_control:
        label: "{{ item.item }}"

    - name: Install the SPANK plugin
      when: slurm_mig_prolog_spank | bool
      block:
        - name: Build the plugin for the Slurm that is installed now
          ansible.builtin.command:
            argv: "{{ ['make', '-C', slurm_mig_prolog_contrib ~ '/spank'] + slurm_mig_prolog_spank_make_options }}"
          check_mode: false
          changed_when: false

        - name: Copy the plugin, if it differs
          ansible.builtin.copy:
            src: "{{ slurm_mig_prolog_contrib }}/spank/spank_mig_resolve.so"
            remote_src: true
            dest: "{{ slurm_mig_prolog_spank_directory }}/"
            mode: "0644"
            directory_mode: "0755"
