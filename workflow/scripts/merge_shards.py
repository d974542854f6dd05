from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.merge_shards import STAGE

run_stage(STAGE, snakemake)
