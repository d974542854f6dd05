rule tokenize:
    """Cut a source's texts into words."""
    input:
        planned.inputs("tokenize", RESULTS / "{dataset}/sources/data.json"),
    output:
        RESULTS / "{dataset}/text/tokens.h5",
    log:
        RESULTS / "{dataset}/logs/tokenize.log",
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=planned.version("tokenize"),
        command=planned.command("tokenize"),
    shell:
        "{params.command}"
