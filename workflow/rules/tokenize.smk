rule tokenize:
    """Cut a source's texts into words: text/tokens.h5."""
    input:
        source=output_of("download", role="data"),
        status=planned.status("tokenize"),
    output:
        tokens=output_of("tokenize"),
    log:
        log_of("tokenize"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        settings=planned.settings("tokenize"),
        context=planned.context("tokenize"),
    script:
        "../scripts/tokenize.py"
