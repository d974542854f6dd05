# A stage that has no file in this folder gets a rule from its own declaration.
for stage in planned.stages_without_rule():

    rule:
        name:
            stage.name
        input:
            planned.inputs(stage.name),
        output:
            RESULTS / stage.output,
        log:
            RESULTS / stage.log,
        conda:
            ENV
        resources:
            mem_mb=2000,
            runtime=60,
        params:
            version=stage.version,
            command=planned.command(stage.name),
        shell:
            "{params.command}"
