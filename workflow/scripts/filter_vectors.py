from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.filter_vectors import STAGE

run_stage(STAGE, snakemake)
