rule manifest:
    """List the outputs of all earlier rules, each with its digest and params: manifest.json."""
    input:
        artifacts=planned.inputs("manifest"),
        status=planned.status("manifest"),
    output:
        manifest=output_of("manifest"),
    log:
        log_of("manifest"),
    localrule: True
    conda:
        ENV
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        settings=planned.settings("manifest"),
        context=planned.context("manifest"),
    script:
        "../scripts/manifest.py"
