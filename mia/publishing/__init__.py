"""Running notebooks, showing results in them, and building the book."""
