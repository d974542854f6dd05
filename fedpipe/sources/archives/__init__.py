"""Reading inside zip, tar and compressed files, within limits."""
