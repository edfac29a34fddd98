"""Maximum likelihood on arrays: densities, conditioning, maximisers and derivatives."""
