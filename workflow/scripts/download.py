from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.download import STAGE

run_stage(STAGE, snakemake)
