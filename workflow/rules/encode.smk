rule encode:
    """Run the frozen encoder on one shard of the batches: encoder/shard-3-of-16.h5."""
    input:
        batches=output_of("batch_inputs"),
        encoder=planned.inputs("encode", "encoder"),
        status=planned.status("encode"),
    output:
        shard=output_of("encode"),
    log:
        log_of("encode"),
    conda:
        ENV
    threads: planned.encoding_threads
    resources:
        mem_mb=planned.resource("mem_mb", "encode"),
        runtime=planned.resource("runtime", "encode"),
        gpu=planned.gpus,
    params:
        settings=planned.settings("encode"),
        context=planned.context("encode"),
    script:
        "../scripts/encode.py"
