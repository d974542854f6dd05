"""What a run needs besides its arithmetic: folder, checkpoints, signals and device."""
