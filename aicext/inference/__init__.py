"""What a ranking lets one report."""
