# Many runs share one process, so `train` is a job for a batch of runs. As in split.smk, its declared
# output is only a marker, and a job for each run waits for it.

RUN = Path(output_of("train")).parent


rule train:
    """Train a batch of runs or of searches, one after another."""
    input:
        splits=planned.batch_inputs,
        jobs=planned.batch_list,
    output:
        marker=planned.batch_file("train", ".done"),
    log:
        planned.batch_file("train", ".log"),
    conda:
        ENV
    threads: planned.resource("threads")
    resources:
        mem_mb=planned.resource("mem_mb"),
        runtime=planned.minutes,
        gpu=planned.gpus,
    params:
        script=planned.script("train.py"),
    shell:
        "exec {params.script} {input.jobs:q} --threads {threads} > {log:q}"


rule run_done:
    """One run, in runs/{setting}/{run}/seed-{seed}/, where {run} spells out its keys."""
    input:
        split=planned.stamp_of("split"),
        batch=planned.batch_marker("train"),
    output:
        stamp=touch(planned.stamp_of("train")),
    threads: 0
    params:
        settings=planned.settings("train"),


rule run_file:
    """Let a run's files be asked for by path."""
    input:
        planned.stamp_of("train"),
    output:
        RUN / "{file}",
    wildcard_constraints:
        file=r"run\.json|metrics\.jsonl|model\.pt|done",
    threads: 0
