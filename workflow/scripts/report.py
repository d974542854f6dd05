from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.report import STAGE

run_stage(STAGE, snakemake)
