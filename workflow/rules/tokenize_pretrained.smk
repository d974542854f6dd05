rule tokenize_pretrained:
    """Write a source's texts, as a pretrained tokenizer's ids, to data.h5."""
    input:
        planned.inputs(
            "tokenize_pretrained",
            RESULTS / "{dataset}/sources/data.json",
            RESULTS / "{dataset}/sources/tokenizer.json",
        ),
    output:
        RESULTS / "{dataset}/data.h5",
    log:
        RESULTS / "{dataset}/logs/tokenize_pretrained.log",
    wildcard_constraints:
        dataset=planned.datasets("tokenize_pretrained"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=planned.version("tokenize_pretrained"),
        command=planned.command("tokenize_pretrained"),
    shell:
        "{params.command}"
