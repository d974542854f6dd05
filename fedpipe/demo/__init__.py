"""The demo's data, which a config names as `demo:<file>`. README.md has the credits.

make.py       the script that made the data files in this folder
synthetic.py  generators of the synthetic sentence pairs and posts
"""
