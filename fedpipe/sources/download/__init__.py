"""Downloads or finds a source's files, and records their checksums.

- fetch.py: the entry point. Looks for each file locally, then in mirrors, then at its URLs.
- cache.py: a dataset's folder under `downloads`, with locking and checksum tests.
- http.py: downloads one URL, with retries and resuming.
- hub.py: gets a dataset from the Hugging Face Hub. hub_splits.py finds the files of its splits, and
  hub_calls.py calls the library, for models too.
- receipt.py: the JSON file that lists the fetched files and their checksums.
- named_files.py: the same for the files that a source's rows name.
- urls.py: naming a URL without its password or token.
"""
