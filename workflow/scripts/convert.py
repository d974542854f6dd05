from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.convert import STAGE

run_stage(STAGE, snakemake)
