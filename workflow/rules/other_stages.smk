# A stage that has no file in this folder gets a rule from its own declaration.
for stage in planned.stages_without_rule():

    rule:
        name:
            stage.name
        input:
            artifacts=planned.inputs(stage.name),
            status=planned.status(stage.name),
        output:
            output_of(stage.name),
        log:
            log_of(stage.name),
        conda:
            ENV
        resources:
            mem_mb=2000,
            runtime=60,
        params:
            stage=stage.name,
            settings=planned.settings(stage.name),
            context=planned.context(stage.name),
        script:
            "../scripts/other_stages.py"
