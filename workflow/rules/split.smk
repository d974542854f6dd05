rule split:
    """Divide the rows among clients, for a batch of settings and seeds."""
    input:
        flow.batch_inputs("split"),
    output:
        temp(flow.batch_file("split", ".done")),
    log:
        flow.batch_file("split", ".log"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=flow.minutes("split"),
    params:
        command=flow.batch_command("split"),
    shell:
        "{params.command} > {log:q}"


rule check_splits:
    """Fails if a split of the batch did. With --keep-going, the other splits' runs go on."""
    input:
        flow.batch_file("split", ".done"),
    output:
        temp(touch(flow.batch_file("split", ".checked"))),
    log:
        flow.batch_file("split", ".failed.log"),
    localrule: True
    conda:
        ENV
    threads: 0
    shell:
        "cp {input:q} {log:q} && test ! -s {log:q}"


rule split_file:
    """One split, which its batch has written."""
    input:
        flow.inputs("split"),
    output:
        flow.output("split"),
    localrule: True
    threads: 0
    params:
        version=flow.version("split"),
