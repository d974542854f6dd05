# With `temp` shards as its inputs, a merge that Snakemake repeats would have them encoded again.
ALL_SHARDS = log_of("merge_shards", ".shards")


rule all_shards:
    """Wait for a dataset's shards."""
    input:
        shards=planned.shards,
    output:
        touch(ALL_SHARDS),


rule merge_shards:
    """Write the shards' vectors, in the order of the rows, to data.h5, and delete the shards."""
    input:
        batches=output_of("batch_inputs"),
        shards=planned.all_shards(ALL_SHARDS),
        encoder=planned.inputs("merge_shards", "encoder"),
        status=planned.status("merge_shards"),
    output:
        data=output_of("merge_shards"),
    log:
        log_of("merge_shards"),
    wildcard_constraints:
        dataset=planned.datasets("merge_shards"),
    conda:
        ENV
    resources:
        mem_mb=2000,
        runtime=60,
    params:
        settings=planned.settings("merge_shards"),
        context=planned.context("merge_shards"),
    script:
        "../scripts/merge_shards.py"
