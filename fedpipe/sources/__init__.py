"""Gets a dataset's files and reads them into train, validation and test parts.

- catalog.py: the built-in datasets and word vectors, with their URLs and checksums.
- download/: downloads or finds the files, and records their checksums.
- archives/: lists and opens the files inside folders, zips and tars.
- parts.py: decides from its name whether a file is train, validation or test data.
- file_users.py: `user_from`, which names a file's user after it or its folder.
- labels.py, label_lists.py, targets.py: `task` and `label_map`; cells of several labels; arrays of
  labels. masks.py: the classes of segmentation masks.
- checks/: finds data that cannot be what the user meant.
- formats/: a reader for each format. A CSV file is read in formats/table/csv_tsv.py.
- raw.py: the interface of a reader (`Format`, `RawDataset`, `Rows`).
- assemble.py: collects a reader's rows into parts, and holds out a test part if there is none.
- names.py, select_rows.py: ids for the names of classes and users; subsets of a part's rows.
"""
