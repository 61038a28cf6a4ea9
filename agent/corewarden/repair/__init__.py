"""What --repair may change."""
