rule merge_shards:
    """Write the shards' vectors, in the order of the rows, to data.h5."""
    input:
        planned.inputs(
            "merge_shards",
            RESULTS / "{dataset}/encoder/inputs.h5",
            RESULTS / "{dataset}/encoder/shard-*",
            RESULTS / "{dataset}/sources/encoder.json",
        ),
    output:
        RESULTS / "{dataset}/data.h5",
    log:
        RESULTS / "{dataset}/logs/merge_shards.log",
    wildcard_constraints:
        dataset=planned.datasets("merge_shards"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        version=planned.version("merge_shards"),
        command=planned.command("merge_shards"),
    shell:
        "{params.command}"
