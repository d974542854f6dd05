"""Reading built results: the report, and the commands `inspect`, `verify` and `export`.

page.py, page.html   writing the report's folder
runs.py              reading runs and their metrics, and summary.csv
table.py             the table of results, with hyperparameters chosen on validation data
metrics.py           the metrics of each task, and how they are shown
conditions.py        which of a run's settings are tuned, and which name its row
markup.py            that table as Markdown and LaTeX
curves.py            plots of runs: learning curves, and the result against skew
pictures.py          plots of splits: each client's labels and size
citations.py         the papers to cite
manifest_entries.py  the manifest's entry for each artifact
inspect.py           `fedpipe inspect`
verify.py            `fedpipe verify`
compare.py           `fedpipe verify --against`
export.py            `fedpipe export`
"""
