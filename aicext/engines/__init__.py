"""Many fits of one Design."""
