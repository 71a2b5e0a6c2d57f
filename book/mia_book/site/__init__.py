"""Running the notebooks, and typesetting the site and the PDF."""
