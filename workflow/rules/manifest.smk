rule manifest:
    """List the outputs of all earlier rules, each with its digest and params."""
    input:
        planned.inputs("manifest"),
    output:
        RESULTS / "manifest.json",
    log:
        RESULTS / "report/logs/manifest.log",
    localrule: True
    conda:
        ENV
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        version=planned.version("manifest"),
        command=planned.command("manifest"),
    shell:
        "{params.command}"
