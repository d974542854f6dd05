rule batch_inputs:
    """Read a source, and cut its distinct texts or images into an encoder's batches."""
    input:
        planned.inputs(
            "batch_inputs",
            RESULTS / "{dataset}/sources/data.json",
            RESULTS / "{dataset}/sources/encoder.json",
        ),
    output:
        RESULTS / "{dataset}/encoder/inputs.h5",
    log:
        RESULTS / "{dataset}/logs/batch_inputs.log",
    conda:
        ENV
    resources:
        mem_mb=planned.resource("mem_mb", "batch_inputs"),
        runtime=60,
    params:
        version=planned.version("batch_inputs"),
        command=planned.command("batch_inputs"),
    shell:
        "{params.command}"
