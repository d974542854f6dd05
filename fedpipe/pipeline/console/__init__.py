"""What `fedpipe build` shows in place of Snakemake's output."""
