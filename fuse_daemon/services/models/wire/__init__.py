"""What the codecs of the three APIs share. No I/O happens here."""
