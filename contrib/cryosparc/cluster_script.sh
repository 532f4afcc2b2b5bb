#!/bin/bash
# shellcheck disable=all # This is a Jinja template.
{#- The two custom variables. Put your defaults between the quotes; empty means any GPU, and Slurm's default partition. #}
{%- set gpu_type = slice_type | default("", true) | string | trim %}
{%- set queue = partition | default("", true) | string | trim %}

{%- set gpus = num_gpu | default(0, true) | int %}
{%- set log = job_log_path_abs | default("", true) | string %}
{%- set worker = worker_bin_path | default("cryosparcw", true) | string %}
{%- set plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-" %}
{%- macro one_line(text) %}{{ text | replace("\n", "'$'\\n''") | replace("\r", "'$'\\r''") }}{% endmacro %}
{%- macro quoted(text) %}'{{ one_line(text | replace("'", "'\"'\"'")) }}'{% endmacro %}
{%- set name = "cryosparc_" ~ project_uid | default("P0", true) ~ "_" ~ job_uid | default("J0", true) %}
#SBATCH --job-name={{ name | select("in", plain) | join }}
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ [num_cpu | default(1, true) | int, 1] | max }}
#SBATCH --mem={{ [(ram_gb | default(8, true) | float * 1024) | int, 1024] | max }}M
{#- Users type the custom variables, and this script runs as the CryoSPARC account. sbatch refuses this option, and quotes it. #}
{%- if gpu_type | reject("in", plain) | list or queue | reject("in", plain ~ ",") | list %}
#SBATCH --slice_type-and-partition-take-only-letters-digits-and-._+-
{%- else %}
{%- if queue %}
#SBATCH --partition={{ queue }}
{%- endif %}
{%- if gpus > 0 %}
#SBATCH --gres=gpu:{{ gpu_type ~ ":" if gpu_type }}{{ gpus }}
{%- endif %}
{%- endif %}
{#- An #SBATCH line cannot hold a line break or a backslash. Slurm's own messages then go to slurm-JOBID.out. #}
{%- if log and not log | select("in", "\n\r\\") | list %}
#SBATCH --output={{ quoted(log | replace("%", "%%")) }}
#SBATCH --open-mode=append
{%- endif %}

# The TaskProlog has set CUDA_VISIBLE_DEVICES, and the worker's GPUs 0, 1, ... are its entries. Leave it as it is.
{%- if gpus > 1 %}

driver=$(grep -Eos -m1 ' [0-9]{3,}\.[0-9.]+' /proc/driver/nvidia/version)
if [[ $CUDA_VISIBLE_DEVICES == *MIG-* && $driver && ${driver%%.*} -lt 570 ]]; then
    echo "cryosparc lane: warning: this job has {{ gpus }} GPUs, but driver$driver is documented to show a process" \
        "only one MIG slice; if the job fails, queue it with one GPU, or ask your admin for driver 570 or later"
fi
{%- endif %}

{# run_cmd is "WORKER run ARGUMENTS > LOG 2>&1", and may leave its paths unquoted. We take it apart at those paths, so that
   none is changed or read as shell. The worker must append to the log, which may already hold the lines above. -#}
{% set command = run_cmd | default("echo 'cryosparc lane: no run_cmd was given'", true) | string -%}
{% set project = project_dir_abs | default("", true) | string -%}
{% if command.startswith(worker ~ " ") -%}
{{ quoted(worker) }}
{%- set command = command[worker | length:] %}
{%- endif %}
{%- set arguments, redirection, rest = command.partition((" >> " if " >> " ~ log in command else " > ") ~ log) %}
{%- if not (log and redirection) %}
{#- Its paths are quoted already. #}
{{- (one_line(command | trim) if one_line(log) != log else command) | replace(" > '", " >> '", 1) }}
{%- else %}
{{- arguments | replace(" " ~ project, " " ~ quoted(project)) if project else arguments }} >> {{ quoted(log) }}{{ rest }}
{%- endif %}
