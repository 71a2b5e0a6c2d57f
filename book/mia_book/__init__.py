"""The code that serves only the book: building it, its figures, its checks and its verdicts."""
