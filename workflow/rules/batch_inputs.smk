rule batch_inputs:
    """Cut a source's distinct texts or images into an encoder's batches: encoder/inputs.h5."""
    input:
        source=output_of("download", role="data"),
        encoder=planned.inputs("batch_inputs", "encoder"),
        status=planned.status("batch_inputs"),
    output:
        batches=output_of("batch_inputs"),
    log:
        log_of("batch_inputs"),
    conda:
        ENV
    resources:
        mem_mb=planned.resource("mem_mb", "batch_inputs"),
        runtime=60,
    params:
        settings=planned.settings("batch_inputs"),
        context=planned.context("batch_inputs"),
    script:
        "../scripts/batch_inputs.py"
