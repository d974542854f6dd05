rule tokenize_pretrained:
    """Write a source's texts, as a pretrained tokenizer's ids, to data.h5."""
    input:
        source=output_of("download", role="data"),
        tokenizer=output_of("download", role="tokenizer"),
        status=planned.status("tokenize_pretrained"),
    output:
        data=output_of("tokenize_pretrained"),
    log:
        log_of("tokenize_pretrained"),
    wildcard_constraints:
        dataset=planned.datasets("tokenize_pretrained"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        settings=planned.settings("tokenize_pretrained"),
        context=planned.context("tokenize_pretrained"),
    script:
        "../scripts/tokenize_pretrained.py"
