rule download:
    """Fetch or find a source's files, and list them. Local, as compute nodes often have no network."""
    input:
        planned.inputs("download"),
    output:
        RESULTS / "{dataset}/sources/{role}.json",
    log:
        RESULTS / "{dataset}/logs/download-{role}.log",
    localrule: True
    conda:
        ENV
    resources:
        mem_mb=500,
        runtime=240,
    params:
        version=planned.version("download"),
        command=planned.command("download"),
    shell:
        "{params.command}"
