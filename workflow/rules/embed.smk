rule embed:
    """Write the texts as word ids, with any table of vectors, to data.h5."""
    input:
        tokens=output_of("tokenize"),
        vocab=output_of("build_vocab"),
        vectors=planned.inputs("embed", "vectors"),
        status=planned.status("embed"),
    output:
        data=output_of("embed"),
    log:
        log_of("embed"),
    wildcard_constraints:
        dataset=planned.datasets("embed"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        settings=planned.settings("embed"),
        context=planned.context("embed"),
    script:
        "../scripts/embed.py"
