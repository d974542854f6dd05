rule filter_vectors:
    """Keep only the vocabulary's rows of GloVe, or of other word vectors."""
    input:
        planned.inputs(
            "filter_vectors",
            RESULTS / "{dataset}/text/vocab.h5",
            RESULTS / "{dataset}/sources/vectors.json",
        ),
    output:
        RESULTS / "{dataset}/text/vectors.h5",
    log:
        RESULTS / "{dataset}/logs/filter_vectors.log",
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=planned.version("filter_vectors"),
        command=planned.command("filter_vectors"),
    shell:
        "{params.command}"
