# For sites that keep nvidia-mig-parted. Its hooks.yaml is a link to a file that upgrades replace,
# so first make it a file of your own:
#   cd /etc/nvidia-mig-manager && cp -L hooks.yaml hooks.new && mv hooks.new hooks.yaml
# Then add the item below to its apply-exit list, at the same indentation as the other items.
# On Hopper and later there is no such list yet, so add the "apply-exit:" line too.
version: v1
hooks:
  apply-exit:
    # mig-parted also runs hooks while no driver is loaded, and a hook that fails makes the apply fail.
    # It gives a hook no PATH, and throws its output away. So "check" tells syslog what Slurm's files now lack.
    - workdir: "/"
      command: "/bin/sh"
      args:
        - "-c"
        - |
          test -d /proc/driver/nvidia || exit 0
          export PATH=/opt/mig/bin:/usr/local/bin:/usr/bin:/bin
          made=$(mig-resolve make-caps 2>&1)
          status=$?
          { echo "$made"; mig-resolve check; } 2>&1 | logger -t mig-resolve
          exit $status
