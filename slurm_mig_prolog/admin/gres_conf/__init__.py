"""The one judge of gres.conf and Gres=, for check, gres-conf, layout, setup and reslice.

    files, hardware = read_files(survey), read_hardware(survey)  # reading.py, which alone asks the node
    comparison = compare(files, hardware)                        # compare.py: the differences
    plan = plan_edits(comparison)                                # edits.py: the edits that end them
    gres_conf_changes(plan, ...), whole_file(plan, ...)          # render.py: the edits as text

No differences means no edits. After the edits there are no differences, and Slurm takes the node.
"""
