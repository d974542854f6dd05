rule download:
    """Fetch or find the files of the data, its vectors or a model: sources/{role}.json lists them."""
    input:
        status=planned.status("download"),
    output:
        receipt=output_of("download"),
    log:
        log_of("download"),
    # Compute nodes often have no network.
    localrule: True
    conda:
        ENV
    resources:
        mem_mb=500,
        runtime=240,
    params:
        settings=planned.settings("download"),
        context=planned.context("download"),
    script:
        "../scripts/download.py"
