rule filter_vectors:
    """Keep only the vocabulary's rows of GloVe, or of other word vectors: text/vectors.h5."""
    input:
        vocab=output_of("build_vocab"),
        source=output_of("download", role="vectors"),
        status=planned.status("filter_vectors"),
    output:
        vectors=output_of("filter_vectors"),
    log:
        log_of("filter_vectors"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        settings=planned.settings("filter_vectors"),
        context=planned.context("filter_vectors"),
    script:
        "../scripts/filter_vectors.py"
