from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.batch_inputs import STAGE

run_stage(STAGE, snakemake)
