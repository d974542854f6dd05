PAGE = Path(output_of("report"))


rule report:
    """Make tables, curves and pictures of what the manifest lists: report/index.html."""
    input:
        manifest=output_of("manifest"),
        status=planned.status("report"),
    output:
        page=report(PAGE, caption="../report/page.rst", category="Results"),
        summary=report(
            PAGE.with_name("summary.csv"), caption="../report/summary.rst", category="Results"
        ),
        markdown=PAGE.with_name("tables.md"),
        latex=PAGE.with_name("tables.tex"),
    log:
        log_of("report"),
    localrule: True
    conda:
        ENV
    threads: 2
    resources:
        mem_mb=2000,
        runtime=30,
    params:
        settings=planned.settings("report"),
        context=planned.context("report"),
    script:
        "../scripts/report.py"
