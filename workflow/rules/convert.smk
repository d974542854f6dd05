rule convert:
    """Read a source's images or numeric rows, and write them to data.h5."""
    input:
        planned.inputs("convert", RESULTS / "{dataset}/sources/data.json"),
    output:
        RESULTS / "{dataset}/data.h5",
    log:
        RESULTS / "{dataset}/logs/convert.log",
    wildcard_constraints:
        dataset=planned.datasets("convert"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=planned.version("convert"),
        command=planned.command("convert"),
    shell:
        "{params.command}"
