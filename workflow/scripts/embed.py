from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.embed import STAGE

run_stage(STAGE, snakemake)
