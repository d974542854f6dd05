rule train:
    """Train a batch of runs, one after another. `run_done` has their paths."""
    input:
        planned.batch_inputs("train", RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5"),
    output:
        temp(RESULTS / "{dataset}/logs/batches/train-{batch}.done"),
    log:
        RESULTS / "{dataset}/logs/batches/train-{batch}.log",
    conda:
        ENV
    threads: planned.resource("threads")
    resources:
        mem_mb=planned.resource("mem_mb"),
        runtime=planned.minutes("train"),
        gpu=planned.gpus,
    params:
        command=planned.batch_command("train"),
    shell:
        "{params.command} > {log:q}"


# Logs to {dataset}/logs/runs/{setting}/{run}/seed-{seed}.log. That is not declared,
# since Snakemake would delete the log that the batch has written.
rule run_done:
    """One run, which its batch has trained. It has no command."""
    input:
        planned.inputs("train", RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5"),
    output:
        RESULTS / "{dataset}/runs/{setting}/{run}/seed-{seed}/done",
    localrule: True
    threads: 0
    params:
        version=planned.version("train"),


rule run_file:
    """Let a run's files be asked for by path. `update` keeps Snakemake from deleting them first."""
    input:
        RESULTS / "{dataset}/runs/{setting}/{run}/seed-{seed}/done",
    output:
        update(RESULTS / "{dataset}/runs/{setting}/{run}/seed-{seed}/{file}"),
    wildcard_constraints:
        file=r"run\.json|metrics\.jsonl|model\.pt",
    localrule: True
