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
    """Fail if a split of the batch failed. With --keep-going, the other splits' runs go on."""
    input:
        RESULTS / "{dataset}/logs/batches/split-{batch}.done",
    output:
        temp(touch(RESULTS / "{dataset}/logs/batches/split-{batch}.checked")),
    log:
        RESULTS / "{dataset}/logs/batches/split-{batch}.failed.log",
    localrule: True
    conda:
        ENV
    threads: 0
    shell:
        "cp {input:q} {log:q} && test ! -s {log:q}"


# Logs to {dataset}/logs/splits/{setting}/seed-{seed}.log. That is not declared,
# since Snakemake would delete the log that the batch has written.
rule split_file:
    """One split, which its batch has written. It has no command."""
    input:
        planned.inputs("split", RESULTS / "{dataset}/data.h5"),
    output:
        RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5",
    localrule: True
    threads: 0
    params:
        version=planned.version("split"),
