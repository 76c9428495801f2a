"""The STARNet in PyTorch: its layout, its scaling and its trained members."""
