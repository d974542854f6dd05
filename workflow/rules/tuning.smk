# Runs whose settings depend on earlier results. Their work is done in batches of the rule `train`.


rule search_done:
    """One cell's search by successive halving: searches/{setting}/{search}.search.json."""
    input:
        split=planned.inputs("search"),
        batch=planned.batch_marker("search"),
    output:
        stamp=touch(planned.stamp_of("search")),
    threads: 0
    params:
        settings=planned.settings("search"),


rule choice_done:
    """One run in runs/, of a search's finalist or with the values that another table chose."""
    input:
        results=planned.inputs("choice"),
        batch=planned.batch_marker("choice"),
    output:
        stamp=touch(planned.stamp_of("choice")),
    threads: 0
    params:
        settings=planned.settings("choice"),
