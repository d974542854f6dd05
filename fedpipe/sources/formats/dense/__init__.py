"""Formats for the user's own images and numeric arrays.

- images.py: the `images` format, with a folder for each class.
- image_decoder.py: decodes and resizes image files.
- arrays.py: the `arrays` format, in .npz or .npy files.
- npy.py: reads those files in blocks.
- row_layout.py: decides whether an array's rows are images or features, and converts them.
"""
