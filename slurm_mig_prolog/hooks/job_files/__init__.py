"""JobFiles: the files that tell jobstats and dcgm-exporter which job is on which device."""
