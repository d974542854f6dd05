include: "workflow/Snakefile"


build.snakemake.set_default_target("all")
