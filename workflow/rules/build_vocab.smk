rule build_vocab:
    """Count the words, and give an id to each that is kept."""
    input:
        planned.inputs("build_vocab", RESULTS / "{dataset}/text/tokens.h5"),
    output:
        RESULTS / "{dataset}/text/vocab.h5",
    log:
        RESULTS / "{dataset}/logs/build_vocab.log",
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        version=planned.version("build_vocab"),
        command=planned.command("build_vocab"),
    shell:
        "{params.command}"
