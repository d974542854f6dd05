# Many splits share one process, so `split` is a job for a batch of splits. Snakemake deletes a failed
# job's outputs, which would lose the batch's finished splits. So the batch's declared output is only
# a marker, and each split is the output of `split_file`, which waits for that marker.
#
# {setting} spells out the split's keys, as in heterogeneity-0.9_clients-8.


rule split:
    """Divide the rows among clients, for a batch of splits. `split_file` has their paths."""
    input:
        planned.batch_inputs("split", RESULTS / "{dataset}/data.h5"),
    output:
        temp(RESULTS / "{dataset}/logs/batches/split-{batch}.done"),
    log:
        RESULTS / "{dataset}/logs/batches/split-{batch}.log",
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=planned.minutes("split"),
    params:
        command=planned.batch_command("split"),
    shell:
        "{params.command} > {log:q}"


rule check_splits:
    """Fail if the marker lists a failed split. With --keep-going, the other splits' runs go on."""
    input:
        RESULTS / "{dataset}/logs/batches/split-{batch}.done",
    output:
        temp(touch(RESULTS / "{dataset}/logs/batches/split-{batch}.checked")),
    log:
        RESULTS / "{dataset}/logs/batches/split-{batch}.check.log",
    localrule: True
    conda:
        ENV
    threads: 0
    shell:
        "cp {input:q} {log:q} && test ! -s {log:q}"


# Logs to {dataset}/logs/splits/{setting}/seed-{seed}.log. That is not declared,
# since Snakemake would delete the log that the batch has written.
rule split_file:
    """One split. Its batch has written it, so this rule has no command and needs no core."""
    input:
        planned.inputs("split", RESULTS / "{dataset}/data.h5"),
    output:
        RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5",
    localrule: True
    threads: 0
    params:
        version=planned.version("split"),
