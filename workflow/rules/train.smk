rule train:
    """A batch of runs, one after another."""
    input:
        flow.batch_inputs("train"),
    output:
        temp(flow.batch_file("train", ".done")),
    log:
        flow.batch_file("train", ".log"),
    conda:
        ENV
    threads: flow.resource("threads")
    resources:
        mem_mb=flow.resource("mem_mb"),
        runtime=flow.minutes("train"),
        gpu=flow.gpus,
    params:
        command=flow.batch_command("train"),
    shell:
        "{params.command} > {log:q}"


rule run_done:
    """One run, which its batch has trained."""
    input:
        flow.inputs("train"),
    output:
        flow.output("train"),
    localrule: True
    threads: 0
    params:
        version=flow.version("train"),


rule run_file:
    """Lets a run's files be asked for by path. `update` keeps Snakemake from deleting them first."""
    input:
        flow.output("train"),
    output:
        update(flow.beside("train", "{file}")),
    wildcard_constraints:
        file=r"run\.json|metrics\.jsonl|model\.pt",
    localrule: True
