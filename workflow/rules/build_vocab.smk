rule build_vocab:
    """Count the words, and give an id to each that is kept: text/vocab.h5."""
    input:
        tokens=output_of("tokenize"),
        vocab_file=planned.inputs("build_vocab", "file"),
        status=planned.status("build_vocab"),
    output:
        vocab=output_of("build_vocab"),
    log:
        log_of("build_vocab"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        settings=planned.settings("build_vocab"),
        context=planned.context("build_vocab"),
    script:
        "../scripts/build_vocab.py"
