from fedpipe.pipeline.snakemake.script import run_stage
from fedpipe.pipeline.stages import STAGES

run_stage(STAGES[snakemake.params.stage], snakemake)
