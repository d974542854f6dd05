rule embed:
    """Write the texts as word ids, with any table of vectors, to data.h5."""
    input:
        planned.inputs(
            "embed",
            RESULTS / "{dataset}/text/tokens.h5",
            RESULTS / "{dataset}/text/vocab.h5",
            RESULTS / "{dataset}/text/vectors.h5",
        ),
    output:
        RESULTS / "{dataset}/data.h5",
    log:
        RESULTS / "{dataset}/logs/embed.log",
    wildcard_constraints:
        dataset=planned.datasets("embed"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=20,
    params:
        version=planned.version("embed"),
        command=planned.command("embed"),
    shell:
        "{params.command}"
