rule encode:
    """Run the frozen encoder on one shard of the batches. {shard} is such as 3-of-16."""
    input:
        planned.inputs(
            "encode",
            RESULTS / "{dataset}/encoder/inputs.h5",
            RESULTS / "{dataset}/sources/encoder.json",
        ),
    output:
        temp(RESULTS / "{dataset}/encoder/shard-{shard}.h5"),
    log:
        RESULTS / "{dataset}/logs/encode-{shard}.log",
    conda:
        ENV
    threads: planned.encoding_threads
    resources:
        mem_mb=planned.resource("mem_mb", "encode"),
        runtime=planned.resource("runtime", "encode"),
        gpu=planned.gpus,
    params:
        version=planned.version("encode"),
        command=planned.command("encode"),
    shell:
        "{params.command}"
