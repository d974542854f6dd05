rule report:
    """Make tables, curves and pictures of what the manifest lists."""
    input:
        planned.inputs("report", RESULTS / "manifest.json"),
    output:
        page=report(RESULTS / "report/index.html", caption="../report/page.rst", category="Results"),
        summary=report(
            RESULTS / "report/summary.csv",
            caption="../report/summary.rst",
            category="Results",
        ),
        markdown=RESULTS / "report/tables.md",
        latex=RESULTS / "report/tables.tex",
    log:
        RESULTS / "report/logs/report.log",
    localrule: True
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=30,
    params:
        version=planned.version("report"),
        command=planned.command("report"),
    shell:
        "{params.command}"
