rule convert:
    """Read a source's images or numeric rows, and write them to data.h5."""
    input:
        source=output_of("download", role="data"),
        status=planned.status("convert"),
    output:
        data=output_of("convert"),
    log:
        log_of("convert"),
    wildcard_constraints:
        dataset=planned.datasets("convert"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        settings=planned.settings("convert"),
        context=planned.context("convert"),
    script:
        "../scripts/convert.py"
