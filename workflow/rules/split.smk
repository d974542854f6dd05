# Many splits share one process, so `split` is a job for a batch of splits. Snakemake deletes a failed
# job's outputs, which would lose the batch's finished splits. So the batch's declared output is only
# a marker, and each split is the output of `split_file`, which waits for that marker.
#
# Our rules wait for the stamp of `split_file`: for each file that is asked for and is there before
# its own job has run, Snakemake prints a warning.


rule split:
    """Divide the rows of data.h5 among clients, for a batch of splits."""
    input:
        data=planned.batch_inputs,
        jobs=planned.batch_list,
    output:
        marker=planned.batch_file("split", ".done"),
    log:
        planned.batch_file("split", ".log"),
    conda:
        ENV
    threads: planned.one_cpu
    resources:
        mem_mb=2000,
        runtime=planned.minutes,
    params:
        script=planned.script("split.py"),
    shell:
        "exec {params.script} {input.jobs:q} > {log:q}"


rule check_splits:
    """Fail if the marker lists a failed split. With --keep-going, the other splits' runs go on."""
    input:
        marker=planned.batch_file("split", ".done"),
        jobs=planned.batch_list,
    output:
        touch(planned.batch_file("split", ".checked")),
    log:
        planned.batch_file("split", ".failed"),
    localrule: True
    conda:
        ENV
    threads: 0
    shell:
        "! grep ^failed {input.marker:q} > {log:q}"


rule split_file:
    """One split: splits/{setting}/seed-{seed}.h5, where {setting} spells out its keys."""
    input:
        data=output_of("convert"),
        batch=planned.batch_marker("split"),
    output:
        split=output_of("split"),
        stamp=touch(planned.stamp_of("split")),
    threads: 0
    params:
        settings=planned.settings("split"),
