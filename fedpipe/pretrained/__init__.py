"""Models from the Hugging Face Hub or a folder. The extra `pretrained` installs their libraries.

names.py      how a config names a model
fetch.py      downloading a model's files
folder.py     `ModelFolder`: what kind of model they hold, and whether it is safe to load
libraries.py  importing the libraries, and explaining their errors
tokenizer.py  a model's tokenizer; chat.py: a dialogue through its chat template
encoders/     frozen encoders, which turn texts or images into features

Fine-tuning is in `fedpipe/training/models/pretrained/`.
"""
