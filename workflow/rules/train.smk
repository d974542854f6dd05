# Many runs share one process, so `train` is a job for a batch of runs. As in split.smk, its declared
# output is only a marker. Each run writes run.json, metrics.jsonl and model.pt into
# {dataset}/runs/{setting}/{run}/seed-{seed}/, where {run} spells out the keys of `train`.


rule train:
    """Train a batch of runs, one after another. `run_done` has their paths."""
    input:
        planned.batch_inputs(
            "train",
            RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5",
            RESULTS / "{dataset}/sources/model-*",
        ),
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
    """One run. Its batch has trained it, so this rule has no command and needs no core."""
    input:
        planned.inputs(
            "train",
            RESULTS / "{dataset}/splits/{setting}/seed-{seed}.h5",
            RESULTS / "{dataset}/sources/model-*",
        ),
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
