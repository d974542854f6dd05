rule download:
    """Fetch or find the files of the data, its vectors or a model, and list their checksums."""
    input:
        planned.inputs("download"),
    output:
        RESULTS / "{dataset}/sources/{role}.json",
    log:
        RESULTS / "{dataset}/logs/download-{role}.log",
    # Compute nodes often have no network.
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
