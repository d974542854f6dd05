"""Formats for the user's own images and numeric arrays.

- images.py: the `images` format, with a folder for each class.
- image_decoder.py: decodes and resizes image files.
- small_pngs.py: decodes many small PNGs at once.
- pixel_range.py: scales pixels of more than 8 bits.
- tiny_imagenet.py: rearranges the folders of Tiny-ImageNet.
- arrays.py: the `arrays` format, in .npz, .npy or .mat files.
- npy.py, matlab.py: read those files.
- row_layout.py: decides whether an array's rows are images or features, and converts them.
"""
