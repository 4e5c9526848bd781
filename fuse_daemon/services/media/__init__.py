"""Images and PDF files, as a model can take them."""
