include: "workflow/Snakefile"


# Snakemake forgets which rule of an included file came first.
rule default:
    default_target: True
    input:
        rules.all.input,
