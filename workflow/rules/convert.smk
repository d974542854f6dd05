rule convert:
    """Images or numeric rows, to data.h5."""
    input:
        flow.inputs("convert"),
    output:
        flow.output("convert"),
    log:
        flow.log("convert"),
    wildcard_constraints:
        dataset=flow.datasets("convert"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=flow.version("convert"),
        command=flow.command("convert"),
    shell:
        "{params.command}"
