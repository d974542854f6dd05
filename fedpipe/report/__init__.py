"""Reading built results: the report, and the commands `inspect`, `verify` and `export`.

page.py, page.html   writing the report's folder
sections.py          what it shows for each dataset
settings.py          the keys of a config's `report`
runs.py              reading runs and their metrics, and summary.csv
reported.py          which metric and round are reported, and when a run reaches the target
run_groups.py        which runs share a table
results.py           `fedpipe.results`
run_states.py        its runs as their folders have them now
table.py             the table of results, with hyperparameters chosen on validation data
cell.py              one of its cells
names.py             the names of its rows and columns
tuning.py            choosing among a cell's candidates
differences.py       each row's difference from a baseline
further_tables.py    the same runs in other metrics, and until a target
metrics.py           the metrics of each task, and how they are shown
conditions.py        which of a run's settings are tuned, and which name its row
markup.py            that table as Markdown and LaTeX
latex_text.py        users' text as LaTeX
figures.py           which figures a dataset gets, and rendering them
curves.py            plots of runs: learning curves, the result against skew, and clients' scores
sensitivity.py       the plot of the validation score against the tuned keys
pictures.py          plots of splits: each client's labels and size
fonts.py             fonts for names in other scripts
citations.py         the papers to cite
manifest_entries.py  the manifest's entry for each artifact
inspect.py           `fedpipe inspect`
verify.py            `fedpipe verify`
compare.py           `fedpipe verify --against`
export.py            `fedpipe export`
"""
