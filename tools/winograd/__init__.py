"""The home of a documented command, which now uses the package's own trainer."""
