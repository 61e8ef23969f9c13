"""`fedspim design`: beams for the channels in a file."""
