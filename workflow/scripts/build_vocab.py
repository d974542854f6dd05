from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages.build_vocab import STAGE

run_stage(STAGE, snakemake)
